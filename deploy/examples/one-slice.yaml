# MaxText on one slice of 16 TPU v6e chips. Put in your own image and bucket, then:
#
#   hone job submit deploy/examples/one-slice.yaml --cluster CLUSTER --location REGION
job:
  image: us-docker.pkg.dev/my-project/images/maxtext
  machine: v6e-16
  env: {OUTPUT: "gs://my-bucket/maxtext"}
  command: >
    python3 -m maxtext.trainers.pre_train.train
    run_name="$JOBSET_NAME" base_output_directory="$OUTPUT" dataset_type=synthetic steps=100
