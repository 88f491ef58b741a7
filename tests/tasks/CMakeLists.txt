hone_test_program(reward_driver hone::tasks)
