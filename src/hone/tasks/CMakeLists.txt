hone_layer(tasks
  SOURCES blank_rows.cpp data_task.cpp distill.cpp dpo.cpp next_token.cpp reference.cpp tasks.cpp
          grpo/experience.cpp grpo/grpo.cpp grpo/journal.cpp grpo/objective.cpp grpo/rollout.cpp
          rewards/built_in.cpp rewards/cell_values.cpp rewards/gsm8k.cpp rewards/http.cpp
          rewards/judge.cpp rewards/math.cpp rewards/python.cpp rewards/reward.cpp
          rewards/chrf.cpp rewards/json_schema.cpp rewards/right_answer.cpp rewards/structured.cpp
          scores/choices.cpp scores/scorer.cpp
  PUBLIC hone::train hone::data
  PRIVATE hone::data_readers)
target_precompile_headers(hone_tasks REUSE_FROM hone_ops)

hone_embed(hone_tasks rewards/json_schema.py rewards/worker.py)
