hone_layer(tasks
  SOURCES blank_rows.cpp data_task.cpp distill.cpp dpo.cpp next_token.cpp reference.cpp tasks.cpp
          grpo/experience.cpp grpo/grpo.cpp grpo/journal.cpp grpo/objective.cpp grpo/rollout.cpp
          rewards/built_in.cpp rewards/cell_values.cpp rewards/gsm8k.cpp rewards/http.cpp
          rewards/judge.cpp rewards/python.cpp rewards/reward.cpp
  PUBLIC hone::train hone::data
  PRIVATE hone::data_readers)
target_precompile_headers(hone_tasks REUSE_FROM hone_ops)

# The worker is built in, so that the program needs no file beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS rewards/worker.py)
file(READ rewards/worker.py worker_source)
file(CONFIGURE OUTPUT hone/tasks/rewards/worker.inc CONTENT "R\"python(@worker_source@)python\"\n" @ONLY)
target_include_directories(hone_tasks PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
