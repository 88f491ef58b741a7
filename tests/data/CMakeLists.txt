hone_tests(data SOURCES batching_test.cpp order_test.cpp)
