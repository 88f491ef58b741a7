if(NOT HONE_CUDA)
  file(REMOVE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/hone-cuda.so)  # Of an earlier build with CUDA=1.
endif()

# Wherever nvcc is found the code is compiled, to keep it honest. Only HONE_CUDA links the module.
find_program(CMAKE_CUDA_COMPILER nvcc PATHS /usr/local/cuda/bin)
if(NOT CMAKE_CUDA_COMPILER)
  if(HONE_CUDA)
    message(FATAL_ERROR "CUDA=1 needs nvcc; install the CUDA toolkit and put nvcc on PATH")
  endif()
  return()
endif()
if(NOT HONE_CUDA AND NOT HONE_WERROR)
  return()
endif()

# Code for the oldest also runs on later cards, which compile it when it is first loaded.
set(CMAKE_CUDA_ARCHITECTURES "80;90-real" CACHE STRING "The GPUs to compile for")
set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
set(CMAKE_CUDA_STANDARD 20)
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

add_library(hone_cuda_kernels OBJECT launch.cu)
set_target_properties(hone_cuda_kernels PROPERTIES UNITY_BUILD OFF COMPILE_OPTIONS "")
target_include_directories(hone_cuda_kernels PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_include_directories(hone_cuda_kernels SYSTEM PRIVATE ${TORCH_INCLUDE_DIR})
target_compile_options(hone_cuda_kernels PRIVATE --expt-relaxed-constexpr
                       $<$<BOOL:${HONE_WERROR}>:--Werror=all-warnings>)

add_library(hone_cuda_driver OBJECT driver.cpp)
target_link_libraries(hone_cuda_driver PRIVATE hone::backends CUDA::toolkit)
target_include_directories(hone_cuda_driver SYSTEM PRIVATE ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)
target_compile_definitions(hone_cuda_driver PRIVATE C10_CUDA_NO_CMAKE_CONFIGURE_FILE)
# Not cached, since it must be the version that this libtorch was built with.
unset(NCCL_INCLUDE_DIR CACHE)
find_path(NCCL_INCLUDE_DIR nccl.h NO_CACHE
          HINTS ${HONE_TORCH}/../nvidia/nccl/include ${CUDAToolkit_INCLUDE_DIRS})
if(NCCL_INCLUDE_DIR)
  target_include_directories(hone_cuda_driver SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_compile_definitions(hone_cuda_driver PRIVATE USE_C10D_NCCL)
endif()

if(HONE_CUDA)
  cmake_path(GET TORCH_CPU_LIBRARY PARENT_PATH torch_libraries)
  find_library(TORCH_CUDA_LIBRARY torch_cuda PATHS ${torch_libraries} NO_DEFAULT_PATH REQUIRED)
  find_library(TORCH_C10_CUDA_LIBRARY c10_cuda PATHS ${torch_libraries} NO_DEFAULT_PATH REQUIRED)
  add_library(hone_cuda MODULE $<TARGET_OBJECTS:hone_cuda_kernels> $<TARGET_OBJECTS:hone_cuda_driver>)
  set_target_properties(hone_cuda PROPERTIES OUTPUT_NAME hone-cuda PREFIX "" LINKER_LANGUAGE CXX)
  # Loading libtorch_cuda is what gives ATen its CUDA operators.
  target_link_libraries(hone_cuda PRIVATE hone::backends CUDA::cudart_static -Wl,--no-as-needed
                        ${TORCH_CUDA_LIBRARY} ${TORCH_C10_CUDA_LIBRARY})
endif()
