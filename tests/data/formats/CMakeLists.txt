hone_test_program(dump_rows hone::data_readers)
