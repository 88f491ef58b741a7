hone_test_program(logits hone::generate)
