task: pretrain
output_dir: runs/callback
model:
  architecture:
    {model_type: llama, hidden_size: 32, intermediate_size: 64, num_hidden_layers: 2,
     num_attention_heads: 2}
tokenizer: {source: bytes}
data: {train: examples/quickstart/train.jsonl, max_length: 64}
optimizer: {learning_rate: 1e-2}
schedule: {name: constant}
train: {steps: 500}
callbacks:
  - {name: smooth_loss, decay: 0.8, target: 3}
  - rates
