# A small GPT from random weights, one character at a time, on any text file:
#
#   hone train examples/pretrain/gpt.yaml data.train=input.txt
#   hone generate runs/gpt --prompt 'ROMEO:' --temperature 0.8
task: pretrain
output_dir: runs/gpt
model:
  architecture: {model_type: gpt2, n_layer: 4, n_embd: 128, n_head: 4, n_positions: 128}
tokenizer: {source: characters}  # Or `bytes`, which takes any prompt.
data: {eval_fraction: 0.02, batch_size: 12}
optimizer: {name: adamw, learning_rate: 2e-3, betas: [0.9, 0.99], weight_decay: 0.1}
schedule: {name: cosine, warmup_steps: 100}
train: {steps: 1500, eval_every: 250}
