hone_tests(config SOURCES config_test.cpp)

hone_test_program(config_dump hone::config)
