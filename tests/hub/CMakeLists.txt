hone_test_program(hub_fetch hone::hub)
