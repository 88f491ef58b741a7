hone_tests(base SOURCES base_test.cpp)
