# The same on two slices of 16 TPU v6e chips, with an image that was built with TPU=1. With no mesh
# given, dp goes across the slices and fsdp within each.
extends: fine-tune.yaml
data: {batch_size: 256}
job:
  image: us-docker.pkg.dev/my-project/images/hone:tpu
  machine: v6e-16
  slices: 2
