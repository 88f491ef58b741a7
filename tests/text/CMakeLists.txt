hone_tests(text SOURCES text_test.cpp)

hone_test_program(text_driver hone::text)
