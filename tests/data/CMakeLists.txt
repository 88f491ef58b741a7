hone_tests(data SOURCES batching_test.cpp lanes_test.cpp order_test.cpp)
