# The reading example under PPO. Run it from the repository's root.
task: ppo
output_dir: runs/reading-ppo
model:
  source: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16}
data:
  train: examples/grpo/train.jsonl
  eval: examples/grpo/eval.jsonl
  chat: true
  batch_size: 8
ppo:
  rewards: [examples/grpo/rewards.py]
  num_generations: 4
  max_new_tokens: 12
  beta: 0
  eval_samples: 4
optimizer: {learning_rate: 5e-4}
schedule: {name: constant}
train: {steps: 25}
