# The keys of transformers 5.17, which TRL and LLaMA-Factory share.
TrainingArguments:
  honoured:
    {output_dir: trainer_output, per_device_train_batch_size: 8, gradient_accumulation_steps: 1,
     num_train_epochs: 3, max_steps: -1, learning_rate: 5e-5, lr_scheduler_type: linear,
     warmup_steps: 0, warmup_ratio: 0, optim: adamw_torch_fused, weight_decay: 0, adam_beta1: 0.9,
     adam_beta2: 0.999, adam_epsilon: 1e-8, max_grad_norm: 1, bf16: false, fp16: false,
     logging_steps: , report_to: none, run_name: , eval_strategy: "no", eval_steps: ,
     eval_on_start: false, save_steps: 500, save_total_limit: , load_best_model_at_end: false,
     metric_for_best_model: , seed: 42, data_seed: , use_cpu: false, dataloader_drop_last: false,
     train_sampling_strategy: random}
  idle:
    it chooses a kernel, a rounding or what is recomputed: >
      bf16_full_eval fp16_full_eval tf32 gradient_checkpointing gradient_checkpointing_kwargs
      torch_compile torch_compile_backend torch_compile_mode use_liger_kernel liger_kernel_config
      use_cache torch_empty_cache_steps auto_find_batch_size full_determinism
    hone spreads a run over the devices by itself, and `mesh` chooses another way: >
      accelerator_config parallelism_config ddp_find_unused_parameters ddp_bucket_cap_mb
      ddp_broadcast_buffers ddp_static_graph ddp_backend ddp_timeout fsdp fsdp_config
      fsdp_transformer_layer_cls_to_wrap deepspeed local_rank average_tokens_across_devices
    hone reads and batches rows in its own way: >
      dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers
      dataloader_prefetch_factor dataloader_multiprocessing_context dataloader_in_order
      remove_unused_columns label_names length_column_name per_device_eval_batch_size
      prediction_loss_only eval_do_concat_batches eval_use_gather_object eval_accumulation_steps
      include_for_metrics batch_eval_metrics eval_delay
    hone logs every step in its own way: >
      logging_strategy logging_first_step logging_dir log_on_each_node logging_nan_inf_filter
      include_num_input_tokens_seen log_level log_level_replica disable_tqdm project
      trackio_space_id trackio_bucket_id trackio_static_space_id debug skip_memory_metrics
    hone saves whole checkpoints, and resumes from those in output_dir: >
      save_strategy save_only_model save_on_each_node save_safetensors enable_jit_checkpoint
      overwrite_output_dir ignore_data_skip restore_callback_states_from_checkpoint
    "`hone push` uploads a model": >
      push_to_hub hub_token hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision
    the command decides whether hone trains or evaluates: do_train do_eval
  unsupported:
    checkpoints of transformers' Trainer: {resume_from_checkpoint: false}
    options of a schedule or an optimizer, for which it has its own keys:
      {lr_scheduler_kwargs: , optim_args: , optim_target_modules: }
    label smoothing or noise on the embeddings: {label_smoothing_factor: 0, neftune_noise_alpha: }
    a best model by the highest loss: {greater_is_better: false}
    predictions here, which `hone generate` makes: {do_predict: false}
