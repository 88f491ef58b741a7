find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

add_library(hone_test_support INTERFACE)
target_include_directories(hone_test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(hone_test_support INTERFACE GTest::gmock GTest::gtest_main rapidcheck)

# The command's main(), for support/fork_server.py.
add_library(hone_main_module MODULE $<TARGET_OBJECTS:hone_cli>)
set_target_properties(hone_main_module PROPERTIES OUTPUT_NAME hone-main PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(hone_main_module PRIVATE hone::dialects hone::torch -Wl,--no-as-needed ${TORCH_CPU_LIBRARY})

foreach(folder base config hub text data backends/cpu backends/cuda backends/xla ops model generate
        train tasks)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(fuzz)
