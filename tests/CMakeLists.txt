find_package(GTest CONFIG REQUIRED)
find_package(rapidcheck CONFIG REQUIRED)

add_library(hone_test_support INTERFACE)
target_include_directories(hone_test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(hone_test_support INTERFACE GTest::gmock GTest::gtest_main rapidcheck)

foreach(folder base config hub text data backends/cpu backends/cuda ops model generate train tasks)
  add_subdirectory(${folder})
endforeach()
add_subdirectory(fuzz)
