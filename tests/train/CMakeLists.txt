add_subdirectory(callbacks)
add_subdirectory(optim)
