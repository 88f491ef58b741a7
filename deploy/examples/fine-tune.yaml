# hone's own trainer, with the image and the data that cloudbuild.yaml makes.
output_dir: gs://my-bucket/runs/gsm8k
model:
  source: HuggingFaceTB/SmolLM2-135M-Instruct
  lora: {rank: 16}
data:
  train: gs://my-bucket/data/openai/gsm8k/main/train-*.parquet
  columns: {prompt: question, completion: answer}
train: {epochs: 1}
job:
  image: us-docker.pkg.dev/my-project/images/hone
  machine: c3-standard-44
  spot: true
  kubernetes: {service_account: trainer}  # One that may write to the bucket.
