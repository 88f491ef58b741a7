include(${PROJECT_SOURCE_DIR}/cmake/libtorch.cmake)

hone_layer(ops
  SOURCES adapter.cpp attention.cpp autograd.cpp backend.cpp batch.cpp elementwise.cpp embedding.cpp
          head.cpp host_tensors.cpp kv_cache.cpp linear.cpp losses.cpp quantized.cpp recurrence.cpp
          routing.cpp tensor_parallel.cpp weight.cpp chunked/logits.cpp chunked/losses.cpp
          chunked/rows.cpp reference/dropout.cpp reference/int8.cpp reference/losses.cpp reference/products.cpp
          reference/recurrence.cpp reference/rows.cpp reference/sampling.cpp reference/update.cpp
  PUBLIC hone::base hone::torch)
# at::parallel_for() is a template, and would be serial without OpenMP.
find_package(OpenMP REQUIRED COMPONENTS CXX)
add_library(hone_ops_threads OBJECT threads.cpp)
target_include_directories(hone_ops_threads PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(hone_ops_threads PRIVATE hone::torch OpenMP::OpenMP_CXX)
target_link_libraries(hone_ops PRIVATE hone_ops_threads)
# The layers that follow reuse this header.
target_precompile_headers(hone_ops PRIVATE <ATen/core/Tensor.h> <fmt/format.h> <filesystem>
                          <nlohmann/json.hpp>)
