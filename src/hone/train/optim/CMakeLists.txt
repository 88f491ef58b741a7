hone_layer(optim
  SOURCES adams.cpp optimizer.cpp rules.cpp schedule.cpp selection.cpp
  PUBLIC hone::model)
target_precompile_headers(hone_optim REUSE_FROM hone_ops)
