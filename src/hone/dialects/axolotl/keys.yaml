# The keys of Axolotl at commit 067b021c that its examples and guides use.
the config:
  honoured:
    {base_model: , revision_of_model: , tokenizer_config: , lora_model_dir: , load_in_4bit: false,
     load_in_8bit: false, adapter: , lora_r: , lora_alpha: , lora_dropout: 0, lora_target_modules: ,
     lora_target_parameters: , lora_target_linear: false, lora_modules_to_save: ,
     peft_use_rslora: false, peft_use_dora: false, loraplus_lr_ratio: , plugins: , special_tokens: ,
     tokens: , chat_template: tokenizer_default, chat_template_jinja: , chat_template_kwargs: ,
     default_system_message: , datasets: , test_datasets: , pretraining_dataset: , val_set_size: 0,
     sequence_len: 512, excess_length_strategy: drop, sample_packing: false,
     shuffle_merged_datasets: true, curriculum_sampling: false, rl: , rl_beta: , orpo_alpha: 0.1,
     simpo_gamma: 0.5, cpo_alpha: 1, kto_desirable_weight: 1, kto_undesirable_weight: 1,
     reward_model: false, num_labels: 1, center_rewards_coefficient: 0,
     output_dir: model-out, seed: 42, micro_batch_size: 1, gradient_accumulation_steps: 1,
     num_epochs: 1, max_steps: , learning_rate: , optimizer: adamw_torch_fused, weight_decay: 0,
     adam_beta1: 0.9, adam_beta2: 0.999, adam_epsilon: 1e-8, max_grad_norm: 1, lr_scheduler: cosine,
     cosine_min_lr_ratio: , warmup_steps: , warmup_ratio: 0.03, bf16: auto, fp16: false,
     logging_steps: , eval_strategy: , eval_steps: , evals_per_epoch: , save_steps: ,
     save_total_limit: , load_best_model_at_end: false, metric_for_best_model: ,
     early_stopping_patience: , wandb_project: , wandb_name: , mlflow_experiment_name: ,
     mlflow_run_name: , unfrozen_parameters: , model_config: }
  idle:
    it chooses a kernel, a rounding or what is recomputed: >
      tf32 bfloat16 float16 fp8 fp8_enable_fsdp_float8_all_gather attn_implementation flash_attention
      flex_attention sdp_attention xformers_attention eager_attention flex_attn_compile_kwargs
      flash_attn_cross_entropy flash_attn_rms_norm flash_attn_fuse_mlp flash_optimum fused_attn_kernel
      gemma4_hybrid_attn_impl gradient_checkpointing gradient_checkpointing_kwargs
      activation_offloading torch_compile torch_compile_mode torch_compile_backend liger_rope
      liger_rms_norm liger_rms_norm_gated liger_glu_activation liger_layer_norm liger_cross_entropy
      liger_fused_linear_cross_entropy cut_cross_entropy chunked_cross_entropy tiled_mlp
      lora_mlp_kernel lora_qkv_kernel lora_o_kernel lora_fan_in_fan_out use_kernels use_scattermoe
      use_sonicmoe experts_implementation quantize_moe_experts llama4_linearized_experts
      bnb_config_kwargs model_quantization_config model_quantization_config_kwargs low_cpu_mem_usage
      experimental_skip_move_to_device resize_token_embeddings_to_32x
    hone spreads a run over the devices by itself, and `mesh` chooses another way: >
      deepspeed fsdp fsdp_config fsdp_version dp_shard_size dp_replicate_size tensor_parallel_size
      context_parallel_size expert_parallel_size expert_parallel_num_nvl_bytes
      expert_parallel_token_capacity ddp_find_unused_parameters ddp_timeout local_rank
      accelerator_config use_ray ray_num_workers
    hone reads and batches rows in its own way: >
      dataset_prepared_path dataset_processes dataset_num_proc dataloader_num_workers
      dataloader_pin_memory dataloader_prefetch_factor pad_to_sequence_len eval_sample_packing
      sample_packing_sequentially sample_packing_group_size sample_packing_bin_size group_by_length
      remove_unused_columns skip_prepare_dataset streaming streaming_multipack_buffer_size
      pretrain_multipack_attn eval_batch_size
    hone takes the classes from the model's config, and runs no code of a model's: >
      model_type tokenizer_type processor_type cls_model_config trust_remote_code tokenizer_use_fast
      tokenizer_legacy tokenizer_use_mistral_common
    a reply ends with the template's own token: eot_tokens
    hone logs every step in its own way: >
      use_tensorboard use_wandb use_mlflow wandb_watch wandb_log_model use_otel_metrics
      otel_metrics_host otel_metrics_port trackio_project_name trackio_run_name trackio_space_id debug
      strict include_tokens_per_second eval_table_size eval_max_new_tokens do_causal_lm_eval
      eval_causal_lm_metrics use_swanlab swanlab_project swanlab_experiment_name swanlab_description
      swanlab_mode swanlab_workspace swanlab_api_key swanlab_log_completions swanlab_log_model
      swanlab_completion_log_interval swanlab_completion_max_buffer
    Axolotl does not read it either: evaluation_strategy eta_min test_value
    the tracker's own variables set it: wandb_entity wandb_mode wandb_run_id mlflow_tracking_uri
    the callback check_loss has `max_loss` for that: loss_watchdog_threshold loss_watchdog_patience
    hone saves whole checkpoints, and resumes from those in output_dir: >
      saves_per_epoch save_strategy save_only_model save_safetensors save_first_step
      auto_resume_from_checkpoints
    "`hone push` uploads a model": hub_model_id hub_strategy hf_use_auth_token
  unsupported:
    checkpoints of transformers' Trainer: {resume_from_checkpoint: }
    a loss on prompts, or these losses: {train_on_inputs: false, use_eaft: false, neftune_noise_alpha: }
    these ways to train or quantise:
      {qat: , gptq: false, peft: , relora: false, lisa_n_layers: , diffusion: , llmcompressor: ,
       use_onebitllms: false, reinit_weights: false}
    changes to a model's config: {overrides_of_model_config: }
    rewards for each step, EBFT, or GRPO from this file: {process_reward_model: false, trl: , ebft: }
    weights in NVFP4: {nvfp4_merge_aware: false, dsv4_fp4_grouped_mode: }
    these filters of rows: {dataset_exact_deduplication: false, min_sample_len: }
    these options of a schedule or an optimizer:
      {cosine_constant_lr_ratio: 0, lr_quadratic_warmup: false, lr_scheduler_kwargs: , optim_args: ,
       embedding_lr: , embedding_lr_scale: , lr_groups: }
datasets:
  honoured:
    {path: , name: , data_files: , revision: , split: train, type: , field: text, text_column: ,
     field_messages: messages, field_chosen: chosen, field_rejected: rejected,
     message_property_mappings: , message_field_role: role, message_field_content: content}
  idle:
    hone knows a file's format by its name: ds_type
    hone knows the usual names of roles and of reasoning: roles field_thinking template_thinking_key
    hone runs no code of a data set's: trust_remote_code
  unsupported:
    other choices of what is learned:
      {roles_to_train: [assistant], train_on_eos: turn, train_on_eot: turn, drop_system_message: false,
       split_thinking: false, message_field_training: , message_field_training_detail: }
    a template for one data set: {chat_template: tokenizer_default}
    a part of the files: {shards: , shards_idx: , skip: }
type:
  honoured:
    {system_prompt: , system_format: "{system}", field_system: system, field_instruction: instruction,
     field_input: input, field_output: output, format: "{instruction} {input} ",
     no_input_format: "{instruction} "}
type under rl:
  honoured:
    {field_system: system, field_prompt: prompt, field_completion: completion, field_label: label,
     field_chosen: chosen, field_rejected: rejected, prompt_format: "{prompt}",
     completion_format: "{completion}", chosen_format: "{chosen}", rejected_format: "{rejected}"}
model_config:
  honoured: {output_router_logits: false}
special_tokens:
  honoured: bos_token eos_token unk_token additional_special_tokens
  idle:
    hone does not pad: pad_token
