hone_layer(tasks
  SOURCES blank_rows.cpp data_task.cpp distill.cpp dpo.cpp endpoint.cpp kto.cpp measure.cpp
          next_token.cpp preference_losses.cpp reference.cpp reward_model.cpp row_task.cpp
          same_tokens.cpp score_head.cpp tasks.cpp
          rewards/built_in.cpp rewards/cell_values.cpp rewards/gsm8k.cpp rewards/http.cpp
          rewards/judge.cpp rewards/math.cpp rewards/model.cpp rewards/python.cpp rewards/reward.cpp
          rewards/chrf.cpp rewards/json_schema.cpp rewards/right_answer.cpp rewards/structured.cpp
          rl/critic.cpp rl/episode.cpp rl/experience.cpp rl/grpo.cpp rl/journal.cpp rl/objective.cpp
          rl/ppo.cpp rl/reinforcement.cpp rl/rollout.cpp
          scores/choices.cpp scores/scorer.cpp
          tools/connection.cpp tools/conversations.cpp tools/pool.cpp tools/toolbox.cpp
  PUBLIC hone::train hone::data
  PRIVATE hone::data_readers)
target_precompile_headers(hone_tasks REUSE_FROM hone_ops)

hone_embed(hone_tasks rewards/json_schema.py rewards/worker.py tools/tool_worker.py)
