find_package(hwy CONFIG REQUIRED)
find_package(Threads REQUIRED)

add_executable(peak EXCLUDE_FROM_ALL peak.cpp)
set_target_properties(peak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)
target_include_directories(peak PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(peak PRIVATE -O3 -march=native)
target_link_libraries(peak PRIVATE hwy::hwy Threads::Threads)
