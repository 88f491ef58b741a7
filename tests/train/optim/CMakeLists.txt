hone_test_program(optim_driver "hone::train;hone::dialects")
