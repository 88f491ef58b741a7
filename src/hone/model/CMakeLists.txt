hone_layer(model
  SOURCES parameter.cpp
  PUBLIC hone::ops hone::config)
target_precompile_headers(hone_model REUSE_FROM hone_ops)
