add_subdirectory(optim)
