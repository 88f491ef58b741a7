hone_tests(config SOURCES config_test.cpp)

add_executable(config_dump config_dump.cpp)
set_target_properties(config_dump PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_compile_options(config_dump PRIVATE -O0)
target_link_libraries(config_dump PRIVATE hone::config)
