hone_tests(ops SOURCES attention_test.cpp elementwise_test.cpp extras_test.cpp linear_test.cpp
           recurrence_test.cpp
           LIBS hone::backends hone_kernel_test_support)
set_property(TEST ops APPEND PROPERTY ENVIRONMENT OMP_WAIT_POLICY=passive)
