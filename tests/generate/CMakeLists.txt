hone_tests(generate SOURCES sampling_test.cpp)
