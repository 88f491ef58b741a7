# libtorch as the target hone::torch. Its own package file also looks for CUDA, protobuf and MKL's
# headers, none of which we compile against.
find_path(TORCH_INCLUDE_DIR ATen/core/Tensor.h REQUIRED)
find_library(TORCH_CPU_LIBRARY torch_cpu REQUIRED)
find_library(TORCH_C10_LIBRARY c10 REQUIRED)

add_library(hone::torch INTERFACE IMPORTED GLOBAL)
target_include_directories(hone::torch INTERFACE ${TORCH_INCLUDE_DIR})
target_link_libraries(hone::torch INTERFACE ${TORCH_CPU_LIBRARY} ${TORCH_C10_LIBRARY})
