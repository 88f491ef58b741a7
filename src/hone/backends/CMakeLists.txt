add_subdirectory(cpu/kernels)

hone_layer(backends
  SOURCES devices.cpp runtime.cpp tpus.cpp cpu/attention.cpp cpu/head.cpp cpu/linear.cpp
          cpu/peak.cpp cpu/rows.cpp cpu/views.cpp cpu/weights.cpp cuda/attention.cpp cuda/driver.cpp
          cuda/products.cpp cuda/rowwise.cpp cuda/self_check.cpp
  PUBLIC hone::ops hone::kernels hone::config
  PRIVATE ${CMAKE_DL_LIBS})
target_precompile_headers(hone_backends REUSE_FROM hone_ops)

add_subdirectory(cuda/module)
add_subdirectory(xla)
