add_executable(logits logits.cpp)
set_target_properties(logits PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_compile_options(logits PRIVATE -O0)
target_link_libraries(logits PRIVATE hone::model)
