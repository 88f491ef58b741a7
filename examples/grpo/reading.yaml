# Teaches SmolLM2-135M to answer a reading question correctly.
# Run it from the repository's root. The data is model-written, and no name, place or thing of
# eval.jsonl is in train.jsonl.
task: grpo
output_dir: runs/reading
model:
  source: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16}
data:
  train: examples/grpo/train.jsonl
  eval: examples/grpo/eval.jsonl
  chat: true
  batch_size: 4
grpo:
  rewards: [examples/grpo/rewards.py]
  num_generations: 8
  max_new_tokens: 12
  beta: 0
  eval_samples: 4
optimizer: {learning_rate: 5e-4}
schedule: {name: constant}
train: {steps: 25}
