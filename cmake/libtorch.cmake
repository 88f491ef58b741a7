# libtorch as the target hone::torch. Its own package file also looks for CUDA, protobuf and MKL's
# headers, none of which we compile against.
if(HONE_TORCH)
  # Only these of a wheel's headers: its copy of fmt must not hide the toolchain's.
  set(TORCH_INCLUDE_DIR ${PROJECT_BINARY_DIR}/torch-include CACHE PATH "libtorch's headers" FORCE)
  file(MAKE_DIRECTORY ${TORCH_INCLUDE_DIR})
  foreach(folder ATen c10 caffe2 torch)
    file(CREATE_LINK ${HONE_TORCH}/include/${folder} ${TORCH_INCLUDE_DIR}/${folder} SYMBOLIC)
  endforeach()
  set(only_there PATHS ${HONE_TORCH}/lib NO_DEFAULT_PATH)
endif()
find_path(TORCH_INCLUDE_DIR ATen/core/Tensor.h REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu ${only_there} REQUIRED)
find_library(TORCH_C10_LIBRARY c10 ${only_there} REQUIRED)

add_library(hone::torch INTERFACE IMPORTED GLOBAL)
target_include_directories(hone::torch INTERFACE ${TORCH_INCLUDE_DIR})
target_link_libraries(hone::torch INTERFACE ${TORCH_CPU_LIBRARY} ${TORCH_C10_LIBRARY})
