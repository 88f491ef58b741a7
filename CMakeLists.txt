cmake_minimum_required(VERSION 3.25)
project(hone VERSION 0.1.0 LANGUAGES C CXX)

option(HONE_TESTS "Build the tests" ON)
option(HONE_STAND_IN "Build the tests' stand-in for a GPU, even without them" OFF)
option(HONE_CUDA "Compute on NVIDIA GPUs; needs nvcc and a CUDA build of libtorch" OFF)
set(HONE_TORCH "" CACHE PATH "The folder `torch` of a PyTorch wheel, in place of the toolchain's libtorch")
# The container image is built from a copy without that folder.
if(EXISTS ${PROJECT_SOURCE_DIR}/python)
  option(HONE_PYTHON "Build the Python package" ON)
endif()
option(HONE_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/settings.cmake)
include(cmake/layers.cmake)

include(src/hone/folders.cmake)
include(cmake/install.cmake)

if(HONE_PYTHON)
  add_subdirectory(python)
endif()
add_subdirectory(bench)
add_subdirectory(examples/callback)

if(HONE_TESTS)
  enable_testing()
  add_subdirectory(tests)
elseif(HONE_STAND_IN)
  add_subdirectory(tests/backends/cuda)
endif()
