target_sources(hone_train PRIVATE events.cpp jsonl.cpp lines.cpp progress.cpp step_lines.cpp tensorboard.cpp)
