add_executable(optim_driver optim_driver.cpp)
set_target_properties(optim_driver PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_compile_options(optim_driver PRIVATE -O0)
target_link_libraries(optim_driver PRIVATE hone::optim)
