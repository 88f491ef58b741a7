# Teaches SmolLM2-135M to use a calculator. Run it from the repository's root.
task: grpo
output_dir: runs/calculator
model:
  source: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16}
# The model's own template has no tools.
tokenizer: {chat_template: examples/calculator/template.jinja}
data:
  train: examples/calculator/problems.py:problems(count=400)
  eval: examples/calculator/problems.py:problems(count=40, first=400)
  batch_size: 4
grpo:
  tools: [examples/calculator/tools.py]
  rewards: [{name: exact_match, column: answer, pattern: '-?\d+'}]
  num_generations: 8
  max_new_tokens: 80
  beta: 0
  eval_samples: 2
optimizer: {learning_rate: 5e-4}
schedule: {name: constant}
train: {steps: 15}
eval: {at_start: true}
