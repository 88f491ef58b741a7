hone_tests(ops SOURCES attention_test.cpp elementwise_test.cpp linear_test.cpp
           LIBS hone_kernel_test_support)
