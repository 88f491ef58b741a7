# Teaches a small chat model to answer like a pirate. The examples are model-written.
task: sft
output_dir: runs/quickstart
model:
  source: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16, alpha: 32, targets: all-linear}
data:
  train: examples/quickstart/train.jsonl
  eval: examples/quickstart/eval.jsonl
  chat: true  # A prompt is a user's turn, and its completion the assistant's.
  batch_size: 4
optimizer: {name: adamw, learning_rate: 5e-4}
schedule: {name: cosine, warmup_steps: 5}
train: {epochs: 3, eval_every: 28}
