add_executable(train_with_callback main.cpp)
set_target_properties(train_with_callback PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/examples)
target_link_libraries(train_with_callback PRIVATE hone::tasks)
