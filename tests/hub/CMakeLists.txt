add_executable(hub_fetch hub_fetch.cpp)
set_target_properties(hub_fetch PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
target_compile_options(hub_fetch PRIVATE -O0)
target_link_libraries(hub_fetch PRIVATE hone::hub)
