add_subdirectory(cpu/kernels)

hone_layer(backends
  SOURCES devices.cpp runtime.cpp tpus.cpp cpu/attention.cpp cpu/fused_linear.cpp cpu/head.cpp cpu/linear.cpp
          cpu/peak.cpp cpu/recurrence.cpp cpu/rows.cpp cpu/views.cpp cpu/weights.cpp
          cuda/attention.cpp
          cuda/backend.cpp cuda/blas.cpp cuda/block_attention.cpp cuda/cache.cpp cuda/copies.cpp
          cuda/driver.cpp cuda/elementwise.cpp cuda/experts.cpp cuda/graphs.cpp cuda/head.cpp
          cuda/launcher.cpp cuda/linear.cpp cuda/merged_weights.cpp cuda/norm.cpp cuda/nvml.cpp cuda/rope.cpp
          cuda/self_check.cpp cuda/spare_columns.cpp cuda/weights.cpp
  PUBLIC hone::ops hone::kernels hone::config
  PRIVATE ${CMAKE_DL_LIBS})
target_precompile_headers(hone_backends REUSE_FROM hone_ops)

add_subdirectory(cuda/module)
add_subdirectory(xla)
