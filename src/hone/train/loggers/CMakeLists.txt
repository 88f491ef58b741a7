target_sources(hone_train PRIVATE events.cpp jsonl.cpp lines.cpp log_file.cpp progress.cpp step_lines.cpp tensorboard.cpp trackers.cpp)
