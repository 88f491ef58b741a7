# The keys of Tunix at commit c7d8950f and of optax 0.2.9. The defaults are those of the Python
# code, which hold where a section of the base file is replaced.
the config:
  honoured:
    {model_config: , actor_model_config: , critic_model_config: , reference_model_config: ,
     rollout_model_config: , tokenizer_config: , data_source: , data_directory: , data_module: ,
     data_config: , dataset_name: , prompt_key: prompts, apply_chat_template_to_dataset: ,
     batch_size: , max_target_length: , num_train_epochs: , train_fraction: , num_batches: ,
     optimizer_config: , training_config: , rl_training_config: , training_mode: , grpo_config: ,
     ppo_config: , agentic_grpo_config: , rollout_config: , reward_functions: , verl_compatible: ,
     chat_parser_config: , agent_class_path: , agent_kwargs: , env_class_path: , env_kwargs: }
  idle:
    hone samples with its own engine, on the weights that it trains: >
      rollout_engine vllm_config sglang_jax_config offload_to_cpu
    hone does not use TFDS: tfds_download
    Tunix does not read it for these programs: num_test_batches agentic_ppo_config
  unsupported:
    variables for an environment, which you can set yourself: {kubernetes_config: }
model_config:
  tolerates_unknown: true
  honoured:
    {model_name: , model_source: , model_id: , model_path: , rng_seed: 0, model_display: false,
     lora_config: , mesh: }
  idle:
    hone keeps models in its own cache, and converts none: model_download_path intermediate_ckpt_dir
    it chooses a kernel, a rounding or what is recomputed: >
      use_flash_attention flash_attention_block_size remat_config load_dtype dtype
      use_sliding_window_kv_cache
    all models share one mesh: same_mesh_as
  unsupported:
    MaxText's models inside Tunix: {kwargs: }
lora_config:
  tolerates_unknown: true
  honoured: module_path rank alpha weight_qtype tile_size
mesh:
  tolerates_unknown: true
  honoured: shape axis_names
  idle:
    all models share one mesh: allocation_policy
tokenizer_config:
  tolerates_unknown: true
  honoured: {tokenizer_path: , add_bos: true, add_eos: true}
  idle:
    it follows from the files: tokenizer_type
optimizer_config:
  honoured: opt_type schedule_type learning_rate max_grad_norm
optimizer adamw:
  honoured: {b1: 0.9, b2: 0.999, eps: 1e-8, weight_decay: 1e-4, nesterov: false}
  unsupported:
    this change to the rule: {eps_root: 0, mask: , mu_dtype: }
optimizer adam:
  honoured: {b1: 0.9, b2: 0.999, eps: 1e-8, nesterov: false}
  unsupported:
    this change to the rule: {eps_root: 0, mu_dtype: }
optimizer nadamw:
  honoured: {b1: 0.9, b2: 0.999, eps: 1e-8, weight_decay: 1e-4, nesterov: true}
  unsupported:
    this change to the rule: {eps_root: 0, mask: , mu_dtype: }
optimizer nadam:
  honoured: {b1: 0.9, b2: 0.999, eps: 1e-8, nesterov: true}
  unsupported:
    this change to the rule: {eps_root: 0, mu_dtype: }
optimizer adamax:
  honoured: {b1: 0.9, b2: 0.999, eps: 1e-8}
optimizer radam:
  honoured: {b1: 0.9, b2: 0.999, eps: 1e-8}
  unsupported:
    this change to the rule: {eps_root: 0, threshold: 5, nesterov: false}
optimizer lamb:
  honoured: {b1: 0.9, b2: 0.999, eps: 1e-6, weight_decay: 0}
  unsupported:
    this change to the rule: {eps_root: 0, mask: }
optimizer lion:
  honoured: {b1: 0.9, b2: 0.99, weight_decay: 1e-3}
  unsupported:
    this change to the rule: {mask: , mu_dtype: }
optimizer sgd:
  honoured: {momentum: 0, nesterov: false}
  unsupported:
    this change to the rule: {accumulator_dtype: }
optimizer adagrad:
  honoured: {initial_accumulator_value: 0.1, eps: 1e-7}
optimizer adadelta:
  honoured: {rho: 0.9, eps: 1e-6, weight_decay: 0}
  unsupported:
    this change to the rule: {weight_decay_mask: }
optimizer rmsprop:
  honoured: {decay: 0.9, eps: 1e-8, eps_in_sqrt: true, centered: false}
  unsupported:
    this change to the rule: {initial_scale: 0, momentum: , bias_correction: false}
schedule constant_schedule:
  honoured:
    {value: }
schedule linear_schedule:
  honoured:
    {init_value: , end_value: , transition_steps: , transition_begin: 0}
schedule polynomial_schedule:
  honoured:
    {init_value: , end_value: , power: , transition_steps: , transition_begin: 0}
schedule cosine_decay_schedule:
  honoured:
    {init_value: , decay_steps: , alpha: 0, exponent: 1}
schedule exponential_decay:
  honoured:
    {init_value: , transition_steps: , decay_rate: , transition_begin: 0, staircase: false,
     end_value: }
schedule piecewise_constant_schedule:
  honoured:
    {init_value: , boundaries_and_scales: }
schedule piecewise_interpolate_schedule:
  honoured:
    {interpolate_type: , init_value: , boundaries_and_scales: }
schedule linear_onecycle_schedule:
  honoured:
    {transition_steps: , peak_value: , pct_start: 0.3, pct_final: 0.85, div_factor: 25,
     final_div_factor: 1e4}
schedule cosine_onecycle_schedule:
  honoured:
    {transition_steps: , peak_value: , pct_start: 0.3, div_factor: 25, final_div_factor: 1e4}
schedule warmup_constant_schedule:
  honoured:
    {init_value: , peak_value: , warmup_steps: }
schedule warmup_cosine_decay_schedule:
  honoured:
    {init_value: , peak_value: , warmup_steps: , decay_steps: , end_value: 0, exponent: 1}
schedule warmup_exponential_decay_schedule:
  honoured:
    {init_value: , peak_value: , warmup_steps: , transition_steps: , decay_rate: ,
     transition_begin: 0, staircase: false, end_value: }
schedule sgdr_schedule:
  honoured:
    {cosine_kwargs: }
training_config:
  honoured:
    {max_steps: , eval_every_n_steps: , gradient_accumulation_steps: , checkpoint_root_directory: ,
     checkpointing_options: , metrics_logging_options: , actor_optimizer_config: ,
     critic_optimizer_config: , mini_batch_size: }
  idle:
    hone sizes its own micro-batches: >
      train_micro_batch_size rollout_micro_batch_size compute_logps_micro_batch_size
      compute_logps_chunk_size max_seq_token_per_tpu
    it belongs to JAX, or to profiling: >
      data_sharding_axis max_inflight_computations profiler_options perf_metrics_options
      metrics_prefix pbar_description
checkpointing_options:
  honoured: max_to_keep save_interval_steps
  idle:
    hone saves in its own way: enable_async_checkpointing timeout_secs async_options
metrics_logging_options:
  honoured: log_dir run_name
  idle:
    hone writes every step at once, and only to files: project_name flush_every_n_steps backend_kwargs
grpo_config:
  honoured:
    {num_generations: 2, num_iterations: 1, beta: 0.04, epsilon: 0.2, epsilon_high: ,
     loss_agg_mode: sequence-mean-token-mean, kl_loss_mode: kl, loss_algo: grpo,
     advantage_estimator: grpo}
  idle:
    hone samples with the weights that it trains: use_rollout_logps sampler_is sampler_is_threshold
  unsupported:
    this variant:
      {algo_variant: grpo, policy_loss_fn: grpo, reward_manager: sequence-level, kl_clamp_value: }
agentic_grpo_config:
  honoured:
    {num_generations: 2, num_iterations: 1, beta: 0.04, epsilon: 0.2, epsilon_high: ,
     loss_agg_mode: sequence-mean-token-mean, kl_loss_mode: kl, loss_algo: grpo,
     advantage_estimator: grpo, system_prompt: , max_response_length: , max_turns: ,
     per_turn_timeout_secs: , episode_timeout: 1800, overlong_filter: false}
  idle:
    hone samples with the weights that it trains: >
      use_rollout_logps sampler_is sampler_is_threshold off_policy_steps max_concurrency
      force_compute_kl
  unsupported:
    this variant:
      {algo_variant: agentic_grpo, policy_loss_fn: grpo, reward_manager: agentic-sequence-level,
       kl_clamp_value: , degenerate_group_masking: false, filter_statuses: }
chat_parser_config:
  honoured: {type: default, enable_thinking: false}
ppo_config:
  honoured:
    {num_iterations: 1, gamma: 1, gae_lambda: 0.95, beta: 0.04, epsilon: 0.2, epsilon_low: ,
     epsilon_high: , epsilon_c: , clip_range_value: 0.2, kl_method: low_var_kl, entropy_coef: }
  unsupported:
    this variant:
      {algo_variant: ppo, advantage_estimator: gae, policy_loss_fn: ppo, value_loss_fn: ppo,
       reward_manager: sequence-level, kl_clamp_value: }
rollout_config:
  tolerates_unknown: true
  honoured:
    {total_generation_steps: 768, max_tokens_to_generate: , max_prompt_length: 256, temperature: 0.9,
     top_k: , top_p: 1, eos_tokens: }
  idle:
    hone samples with its own engine, on the weights that it trains: >
      kv_cache_size return_logprobs rollout_vllm_init_with_random_weights
      rollout_vllm_sampling_kwargs
