target_sources(hone_train PRIVATE mask.cpp sparsity.cpp timetable.cpp)
