add_executable(dump_rows dump_rows.cpp)
set_target_properties(dump_rows PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_compile_options(dump_rows PRIVATE -O0)
target_link_libraries(dump_rows PRIVATE hone::data_readers)
