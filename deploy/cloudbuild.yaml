# Builds the training image and stages a data set in a bucket. From the repository's root:
#
#   gcloud builds submit --config deploy/cloudbuild.yaml \
#     --substitutions _IMAGE=REGION-docker.pkg.dev/PROJECT/REPOSITORY/hone,_BUCKET=gs://BUCKET
#
# _DATASET is a data set of the Hugging Face hub, and _FILES a glob of its files. They land in
# BUCKET/data/DATASET. An empty _DATASET stages nothing. _CUDA=1 builds for GPUs, _TPU=1 for TPUs.
substitutions:
  _CUDA: "0"
  _TPU: "0"
  _DATASET: openai/gsm8k
  _FILES: main/*
steps:
  - id: image
    name: gcr.io/cloud-builders/docker
    env: [DOCKER_BUILDKIT=1]  # It skips the base image that is not used.
    args:
      - build
      - --file=deploy/Dockerfile
      - --build-arg=CUDA=${_CUDA}
      - --build-arg=TPU=${_TPU}
      - --tag=${_IMAGE}
      - .

  - id: download
    name: python:3.12-slim
    waitFor: ["-"]
    env: ["DATASET=${_DATASET}", "FILES=${_FILES}"]
    script: |
      #!/usr/bin/env bash
      set -euo pipefail
      [ -n "$DATASET" ] || exit 0
      pip install --quiet 'huggingface_hub>=1,<2'
      hf download "$DATASET" --repo-type dataset --include "$FILES" --local-dir .staged
      rm -rf .staged/.cache

  - id: stage
    name: gcr.io/google.com/cloudsdktool/google-cloud-cli:slim
    waitFor: [download]
    env: ["DATASET=${_DATASET}", "BUCKET=${_BUCKET}"]
    script: |
      #!/usr/bin/env bash
      set -euo pipefail
      [ -n "$DATASET" ] || exit 0
      gcloud storage rsync --recursive .staged "$BUCKET/data/$DATASET"
images: ["${_IMAGE}"]
options:
  machineType: E2_HIGHCPU_8
timeout: 3600s
