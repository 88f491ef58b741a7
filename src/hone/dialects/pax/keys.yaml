flags:
  honoured:
    {exp: , job_log_dir: , mode: train, eval_on_test: false, enable_checkpoint_saving: true,
     restore_checkpoint_dir: , restore_checkpoint_step: , enable_summary_writer: true}
  idle:
    a setting of JAX, its checkpoints or its logging: >
      alsologtostderr async_timeout_secs checkpoint_todelete_subdir enable_auto_sharding
      enforce_restore_shape_check exit_after_ondemand_checkpoint globally_use_hardware_rng
      jax_backend_target jax_enable_checks jax_fully_async_checkpoint jax_profiler_port
      jax_traceback_filtering_option jax_xla_backend logtostderr maybe_use_persistence_checkpointing
      pmap_use_tensorstore tensorstore_use_ocdbt tfds_data_dir verbosity
    hosts find each other through their launcher's variables: multiprocess_gpu server_addr host_idx
    it matters only to decoding or tuning: >
      decode_output_pickle eval_during_decode metrics_from num_trials pythia_port tuner_group
      controller_mode
  unsupported:
    naming the hosts in flags, which `hone job` and torchrun replace: {num_hosts: 1}
    decoding: {decode_during_train: false}
    tuning studies: {study: }
    edits of Python objects: {fdl: , fdl_config: , fdl_config_file: , fiddler: }
