# The keys of TRL 1.20's commands, beside those of TrainingArguments.
every command:
  honoured:
    {model_name_or_path: , model_revision: , use_peft: false, lora_r: 16, lora_alpha: 32,
     lora_dropout: 0.05, lora_target_modules: , lora_target_parameters: , lora_modules_to_save: ,
     use_rslora: false, use_dora: false, load_in_8bit: false, load_in_4bit: false, dataset_name: ,
     dataset_config: , dataset_train_split: train, dataset_test_split: test, datasets: ,
     test_split_size: , num_processes: , router_aux_loss_coef: }
  idle:
    it chooses a kernel, a rounding or what is recomputed: >
      dtype torch_dtype attn_implementation use_bnb_nested_quant bnb_4bit_quant_storage
      activation_offloading padding_free pad_to_multiple_of pad_token
    hone spreads a run over the devices by itself, and `mesh` chooses another way: >
      accelerate_config ignore_bias_buffers
    hone reads and batches rows in its own way: dataset_num_proc dataset_streaming streaming shuffle_dataset
    hone runs no code of a model's: trust_remote_code
    hone takes variables from its environment: env
  unsupported:
    other heads or kinds of quantisation: {lora_task_type: CAUSAL_LM, bnb_4bit_quant_type: nf4}
    arguments for transformers' models: {model_init_kwargs: }
datasets:
  honoured: {path: , name: , data_files: , split: train, fraction: }
  unsupported:
    a choice of folders or columns here: {data_dir: , columns: }
sft:
  honoured:
    {max_length: 1024, packing: false, dataset_text_field: , assistant_only_loss: false,
     chat_template_path: , loss_type: nll}
  idle:
    hone reads and batches rows in its own way: packing_strategy eval_packing
    a reply ends with the template's own token: eos_token
  unsupported:
    a loss on prompts: {completion_only_loss: true}
    other ways to prepare rows: {dataset_kwargs: , truncation_mode: keep_start}
dpo:
  honoured:
    {max_length: 1024, beta: 0.1, loss_type: sigmoid, loss_weights: , label_smoothing: 0,
     discopop_tau: 0.05}
  idle:
    hone computes the reference's numbers as it needs them: >
      precompute_ref_log_probs precompute_ref_batch_size
    only a loss or an option that hone lacks reads it: >
      f_alpha_divergence_coef ref_model_mixup_alpha ref_model_sync_steps
  unsupported:
    these variants of DPO:
      {ld_alpha: , f_divergence_type: reverse_kl, use_weighting: false,
       sync_ref_model: false, disable_dropout: true, truncation_mode: keep_start}
kto:
  honoured: {max_length: 1024, beta: 0.1, loss_type: kto, desirable_weight: 1, undesirable_weight: 1}
  idle:
    hone computes the reference's numbers as it needs them: >
      precompute_ref_log_probs precompute_ref_batch_size
    only an option that hone lacks reads it: ref_model_mixup_alpha ref_model_sync_steps
  unsupported:
    these variants of KTO: {sync_ref_model: false, disable_dropout: true}
reward:
  honoured: {max_length: 1024, center_rewards_coefficient: , chat_template_path: }
  idle:
    a reply ends with the template's own token: eos_token
    hone always puts a head of scores on the model: lora_task_type
  unsupported:
    dropout: {disable_dropout: true}
rloo:
  honoured:
    {reward_funcs: , reward_model_name_or_path: , reward_weights: , num_generations: 2,
     num_generations_eval: , max_completion_length: 512, temperature: 1, top_p: 1, top_k: 0,
     chat_template_kwargs: , beta: 0.05, num_iterations: 1, epsilon: 0.2, epsilon_high: ,
     mask_truncated_completions: false}
  idle:
    hone samples with its own engine, on the weights that it trains: >
      use_vllm vllm_mode vllm_gpu_memory_utilization vllm_tensor_parallel_size cache_implementation
      ds3_gather_for_generation disable_dropout
    hone writes every sample to completions.jsonl: >
      log_completions num_completions_to_print log_unique_prompts
  unsupported:
    these ways to sample:
      {generation_batch_size: , steps_per_generation: , min_p: , generation_kwargs: ,
       repetition_penalty: 1}
    these variants of RLOO: {normalize_advantages: false, reward_clip_range: , sync_ref_model: false}
grpo:
  honoured:
    {reward_model_name_or_path: ,
     reward_funcs: , reward_weights: , num_generations: 8, num_generations_eval: ,
     max_completion_length: 512, temperature: 1, top_p: 1, top_k: 0, chat_template_kwargs: , beta: 0,
     num_iterations: 1, epsilon: 0.2, epsilon_high: , importance_sampling_level: token,
     scale_rewards: group, loss_type: dapo, mask_truncated_completions: false,
     use_bias_correction_kl: true, entropy_coef: 0}
  idle:
    hone samples with its own engine, on the weights that it trains: >
      use_vllm vllm_mode vllm_model_impl vllm_enable_sleep_mode vllm_server_base_url vllm_server_host
      vllm_server_port vllm_server_timeout vllm_group_port vllm_gpu_memory_utilization
      vllm_max_model_length vllm_tensor_parallel_size vllm_importance_sampling_correction
      vllm_importance_sampling_mode vllm_importance_sampling_clip_max
      vllm_importance_sampling_clip_min vllm_importance_sampling_cap cache_implementation
      ds3_gather_for_generation use_transformers_continuous_batching use_transformers_paged
      transformers_continuous_batching_config cast_lm_head_to_fp32 disable_dropout
    hone writes every sample to completions.jsonl: >
      log_completions log_multimodal num_completions_to_print log_unique_prompts
      log_completions_hub_repo
    only a loss or an option that hone lacks reads it: >
      sapo_temperature_neg sapo_temperature_pos vespo_k_pos vespo_lambda_pos vespo_k_neg
      vespo_lambda_neg ref_model_mixup_alpha ref_model_sync_steps entropy_coef_min entropy_coef_max
      entropy_coef_delta entropy_target max_tool_calling_iterations
  unsupported:
    these ways to sample:
      {generation_batch_size: , steps_per_generation: , min_p: , generation_kwargs: ,
       repetition_penalty: 1, vllm_structured_outputs_regex: }
    these variants of GRPO:
      {delta: , multi_objective_aggregation: sum_then_normalize, sync_ref_model: false,
       top_entropy_quantile: 1, use_adaptive_entropy: false,
       off_policy_mask_threshold: }
