# One Python process drives two slices. The cluster needs a pool of large CPU machines, cpu-np.
extends: one-slice.yaml
job:
  slices: 2
  pathways: {gcs_location: "gs://my-bucket/pathways"}
  command: >
    python3 -m maxtext.trainers.pre_train.train enable_single_controller=true
    run_name="$JOBSET_NAME" base_output_directory="$OUTPUT" dataset_type=synthetic steps=100
