hone_layer(tasks
  SOURCES blank_rows.cpp next_token.cpp tasks.cpp
  PUBLIC hone::train hone::data)
target_precompile_headers(hone_tasks REUSE_FROM hone_ops)
