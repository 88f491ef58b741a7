# The keys of MaxText at commit e591f30c, with its defaults.
the config:
  honoured:
    {base_config: , model_name: default, override_model_config: false, run_name: ,
     base_output_directory: , decoder_block: llama2, global_parameter_scale: 1, base_emb_dim: 2048,
     base_num_query_heads: 16, base_num_kv_heads: 16, base_mlp_dim: 7168,
     base_num_decoder_layers: 16, head_dim: 128, vocab_size: 32000,
     mlp_activations: [silu, linear], normalization_layer_epsilon: 1e-05,
     logits_via_embedding: false, normalize_embedding_logits: true, attention_bias: false,
     use_qk_norm: false, sliding_window_size: 0, attn_logits_soft_cap: 0, final_logits_soft_cap: 0,
     use_post_attn_norm: false, use_post_ffw_norm: false, trainable_position_size: -1,
     rope_type: default, rope_max_timescale: 10000, local_rope_max_timescale: -1,
     rope_linear_scaling_factor: 1, rope_use_scale: true, enable_dropout: true, dropout_rate: 0,
     init_weights_seed: 0, load_parameters_path: , lora: , dtype: bfloat16, quantization: ,
     remat_policy: full,
     steps: 150001, per_device_batch_size: 12, gradient_accumulation_steps: 1,
     max_target_length: 2048, learning_rate: 3e-05, lr_schedule_type: cosine,
     learning_rate_schedule_steps: -1, warmup_steps_fraction: 0.1,
     learning_rate_final_fraction: 0.1, wsd_decay_steps_fraction: 0.1, wsd_decay_style: linear,
     opt_type: adamw, adam_b1: 0.9, adam_b2: 0.95, adam_eps: 1e-08, adam_weight_decay: 0.1,
     adamw_mask: , trainable_parameters_mask: , muon_beta: 0.95, muon_weight_decay: 0,
     muon_consistent_rms: , gradient_clipping_threshold: 1, dataset_type: tfds,
     reuse_example_batch: 0, dataset_name: "c4/en:3.1.0", eval_dataset_name: "c4/en:3.1.0",
     train_split: train, eval_split: validation, hf_path: , hf_name: , hf_data_dir: ,
     hf_train_files: , hf_eval_split: , hf_eval_files: , hf_access_token: , grain_train_files: ,
     grain_eval_files: , grain_file_type: arrayrecord, train_data_columns: [text],
     tokenize_train_data: true, tokenizer_path: , add_bos: true, add_eos: true, chat_template: ,
     chat_template_path: , packing: true, use_truncation: true, max_segments_per_seq: -1,
     num_epoch: 1, enable_data_shuffling: true, data_shuffle_seed: 0, use_sft: false,
     sft_train_on_completion_only: false, eval_interval: -1, eval_steps: -1,
     eval_per_device_batch_size: 0, target_eval_loss: 0, enable_checkpointing: true,
     checkpoint_period: 10000, max_num_checkpoints_to_keep: , save_checkpoint_on_completion: true,
     gcs_metrics: false, metrics_file: , log_period: 100, enable_tensorboard: true, num_slices: -1,
     ici_data_parallelism: 1, ici_fsdp_parallelism: -1, ici_fsdp_transpose_parallelism: 1,
     ici_tensor_parallelism: 1, ici_tensor_sequence_parallelism: 1, ici_sequence_parallelism: 1,
     ici_context_parallelism: 1, ici_context_usp_ulysses_parallelism: 1,
     ici_context_autoregressive_parallelism: 1, ici_autoregressive_parallelism: 1,
     ici_pipeline_parallelism: 1, ici_expert_parallelism: 1, dcn_data_parallelism: -1,
     dcn_fsdp_parallelism: 1, dcn_fsdp_transpose_parallelism: 1, dcn_tensor_parallelism: 1,
     dcn_tensor_sequence_parallelism: 1, dcn_sequence_parallelism: 1, dcn_context_parallelism: 1,
     dcn_context_usp_ulysses_parallelism: 1, dcn_context_autoregressive_parallelism: 1,
     dcn_autoregressive_parallelism: 1, dcn_pipeline_parallelism: 1, dcn_expert_parallelism: 1,
     num_experts: 1, num_experts_per_tok: 1, base_moe_mlp_dim: -1, load_balance_loss_weight: 0,
     first_num_dense_layers: 0, shared_experts: 0, routed_scaling_factor: 1, routed_score_func: ,
     routed_bias: false, routed_bias_update_rate: 0, n_routing_groups: -1, topk_routing_group: -1,
     capacity_factor: -1, use_random_routing: false, moe_expert_input_dim: -1,
     first_num_hash_layers: 0, attention_type: global, q_lora_rank: 0, kv_lora_rank: 512,
     qk_nope_head_dim: 128, qk_rope_head_dim: 64, v_head_dim: 128, max_position_embeddings: 163840,
     original_max_position_embeddings: 4096, rope_factor: 40, beta_fast: 32, beta_slow: 1,
     mscale: 1, rope_interleave: true, rope_truncate: true, rope_attention_scaling: false,
     attention_sink: false, mlp_bias: false, mlp_activations_limit: -1,
     inhomogeneous_layer_cycle_interval: 1, gdn_conv_kernel_dim: 4, gdn_key_head_dim: 128,
     gdn_value_head_dim: 128, gdn_num_key_heads: 16, gdn_num_value_heads: 32,
     use_qk_norm_in_gdn: true, partial_rotary_factor: 1, use_mrope: false, global_head_dim: 0,
     global_num_kv_heads: 0, share_kv_projections: false, num_kv_shared_layers: 0,
     use_double_wide_mlp: false, hidden_size_per_layer_input: 0, vocab_size_per_layer_input: 0,
     global_rope_max_timescale: -1, global_rope_proportion: 0.25, local_rope_proportion: 1,
     v_norm_with_scale: true, use_dpo: false, dpo: , convert_checkpoint_if_possible: false,
     param_scan_axis: 1, dataset_path: }
  idle:
    it says how experts are computed, or no block here reads it: >
      float32_weight_sum float32_gate_logits megablox sparse_matmul num_moe_token_chunks
      moe_chunk_barrier ragged_buffer_factor use_custom_sort_vjp use_ring_of_experts
      num_moe_emb_chunks moe_dispatch_no_expert_sharding use_ragged_sort use_gather_mosaic_kernel
      ragged_gather_fallback ragged_gather_reduce_fallback ragged_gather_cost_estimate_flops
      ragged_gather_reduce_cost_estimate_flops ragged_gather_cost_estimate_bytes_accessed
      ragged_gather_reduce_cost_estimate_bytes_accessed wi_tile_fwd_batch_seq wi_tile_fwd_embed_dim
      wi_tile_fwd_mlp_dim wi_tile_dlhs_batch_seq wi_tile_dlhs_embed_dim wi_tile_dlhs_mlp_dim
      wi_tile_drhs_batch_seq wi_tile_drhs_embed_dim wi_tile_drhs_mlp_dim wo_tile_fwd_batch_seq
      wo_tile_fwd_embed_dim wo_tile_fwd_mlp_dim wo_tile_dlhs_batch_seq wo_tile_dlhs_embed_dim
      wo_tile_dlhs_mlp_dim wo_tile_drhs_batch_seq wo_tile_drhs_embed_dim wo_tile_drhs_mlp_dim
      merge_gating_gmm use_tokamax_gmm use_gmm_v2 norm_topk_prob moe_fsdp_use_two_stage_all_gather
      shard_exp_on_fsdp use_2d_fsdp_sharding use_batch_split_schedule batch_split_factor moe_mlpwi_0
      moe_mlpwi_1 moe_mlpwo interleave_moe_layer_step padded_base_moe_mlp_dim
      ragged_sort_use_single_sparsecore prefuse_moe_weights fuse_expert_scales log_moe_bias_norms
      enable_expert_parallel
    it belongs to images or audio: >
      train_image_column eval_image_column freeze_vision_encoder_params
      freeze_audio_encoder_params dtype_mm remat_policy_for_vit image_size_for_vit image_path
      video_path audio_path image_placeholder video_placeholder audio_placeholder
      use_audio_in_video video_max_grid_t video_max_grid_h video_max_grid_w posemb_type_for_vit
      max_num_images_per_example vision_output_length hidden_size_for_vit
      intermediate_size_for_vit num_attention_heads_for_vit num_channels_for_vit
      tile_size_for_vit patch_size_for_vit conv_stride_for_vit num_hidden_layers_for_vit
      projector_input_dim_for_vit projector_output_dim_for_vit rope_theta_for_vit
      vision_output_dim_for_vit pixel_shuffle_ratio_for_vit projector_dropout_for_vit
      spatial_merge_size_for_vit out_hidden_size_for_vit temporal_patch_size_for_vit
      num_position_embeddings_for_vit deepstack_visual_indexes_for_vit d_model_for_audio
      encoder_attention_heads_for_audio encoder_ffn_dim_for_audio encoder_layers_for_audio
      attention_dropout_for_audio activation_dropout_for_audio activation_function_for_audio
      num_mel_bins_for_audio max_source_positions_for_audio scale_embedding_for_audio
      n_window_for_audio n_window_infer_for_audio conv_chunksize_for_audio
      downsample_hidden_size_for_audio output_dim_for_audio num_conv_layers_for_audio
      max_timescale_for_audio max_sample_len_for_audio mrope_section position_id_per_seconds
      attention_for_vit vision_encoder_block vision_projector_type vision_connector_num_layers
      vision_connector_hidden_size vision_connector_activation vision_connector_use_bias
    hone has one way to multiply in 8 bits: >
      use_qwix_quantization constant_bound_config replicate_quant_scale
      weight_quantization_calibration_method act_quantization_calibration_method
      bwd_quantization_calibration_method quantization_local_shard_count
    it belongs to a feature that is off: >
      quant_cfg_path quantize_kvcache kv_quant_axis kv_quant_dtype save_quantized_params_path
      weight_sparsity_update_step weight_sparsity_start_step
      mla_qk_head_chunk_size mtp_loss_scaling_factor mtp_eval_target_module indexer_cutoff_threshold
      mla_q mla_kv engram causal_block_size mla_naive_kvcache moba_chunk_size moba_topk
      indexer_head_dim indexer_n_heads indexer_topk indexer_use_approx_top_k
      indexer_approx_top_k_recall indexer_mask_exact_topk indexer_sparse_training
      indexer_loss_scaling_factor use_sliced_mla_proj o_lora_rank o_groups compress_ratios
      compressed_rope_max_timescale qk_clip_threshold per_device_batch_size_start
      per_device_batch_size_increment global_rampup_samples olmo_path_remap_from olmo_path_remap_to
      olmo_apply_ngram_filter block_diffusion_mask_id block_diffusion_min_noise
      block_diffusion_logit_alignment block_diffusion_canvas_policy diloco_sync_period
      diloco_outer_lr diloco_outer_momentum dcn_bandwidth_limit dcn_bandwidth_burst
      dcn_bandwidth_latency dcn_bandwidth_interface num_diloco_fragments use_sequential_layers
      num_communication_overlapping_steps communication_overlapping_alpha skip_step_interval
      skip_step_scaling_factor rope_pairwise gdn_chunk_size sinkhorn_iterations enable_mhc_lite
      use_mhc_pallas_kernel mhc_pallas_kernel_fwd_block_size mhc_pallas_kernel_bwd_block_size
      engram_max_ngram_size engram_num_heads engram_head_dim engram_vocab_bases engram_kernel_size
      engram_seed distill_alpha distill_temperature distill_beta distill_feature_loss_type
      distill_layer_indices distill_alpha_end distill_alpha_schedule distill_temperature_end
      distill_temperature_schedule distill_beta_end distill_beta_schedule offline_data_dir
      learn_to_init_mode lti_use_general_linear_map distill_weights_copy_map
      distill_student_weights_share_map attn_module_name lti_layer_indices student_params_to_update
      student_overrides teacher_overrides
    weights and optimizer state are fp32 here, and only products are rounded: >
      grad_dtype matmul_precision activations_in_float32 weight_dtype logits_dot_in_fp32
      cast_logits_to_fp32 float32_qk_product float32_logits mu_dtype
    it chooses a kernel or a tile: >
      force_unroll te_comm_gemm_overlap scan_pipeline_iterations scan_pipeline_repeats
      scan_layers_per_stage scan_layers attention fused_qkv fused_mlp
      num_vocab_tiling vocab_tiling_ag_once use_iota_embed prefill_cache_axis_order
      ar_cache_axis_order compute_axis_order reshape_q use_ragged_attention ragged_block_size
      sa_block_q sa_block_kv sa_block_kv_compute sa_block_q_dkv sa_block_kv_dkv
      sa_block_kv_dkv_compute sa_block_q_dq sa_block_kv_dq sa_use_fused_bwd_kernel
      sa_bwd_dkv_megacore sa_q_layout sa_k_layout sa_v_layout use_splash_scheduler
      ring_scan_unroll sa_fuse_reciprocal sa_use_base2_exp local_sa_block_q local_sa_block_kv
      local_sa_block_kv_compute local_sa_block_q_dkv local_sa_block_kv_dkv
      local_sa_block_kv_dkv_compute local_sa_block_q_dq local_sa_block_kv_dq
      local_sa_use_fused_bwd_kernel local_sa_q_layout local_sa_k_layout local_sa_v_layout
      local_use_splash_scheduler local_sa_fuse_reciprocal local_sa_use_base2_exp
      use_max_logit_estimate cost_estimate_flops_fwd cost_estimate_flops_bwd dq_reduction_steps
      enable_padding_causal_mask enable_nnx pure_nnx_decoder pure_nnx use_tokamax_splash
      use_jax_splash force_q_layout
    it says what XLA recomputes, offloads or shards: >
      override_logical_axis_rules num_layers_per_pipeline_stage num_pipeline_repeats
      pipeline_parallel_layers num_pipeline_microbatches pipeline_delay_activation_forwarding
      pipeline_fsdp_ag_once pipeline_fsdp_ag_per_repeat set_remat_policy_on_pipeline_iterations
      set_remat_policy_on_layers_per_stage decoder_layer_input context mlpwi mlpwi_0 mlpwi_1
      mlpwo query_proj key_proj value_proj kv_proj qkv_proj out_proj query_wa_proj kv_wa_proj
      attention_out optimizer_memory_host_offload parameter_memory_host_offload
      mtc_data_parallelism shard_mode custom_mesh_and_rule mesh_axes logical_axis_rules
      data_sharding input_data_sharding_logical_axes context_sharding ulysses_context_sharding
      custom_mesh_and_rule_for_eval logical_axis_rules_for_eval sharding_tolerance check_vma
      shard_optimizer_over_data dense_fsdp_use_two_stage_all_gather debug_sharding custom_mesh
      allow_split_physical_axes optimize_mesh_for_tpu_v6e shardy
      remove_size_one_mesh_axis_from_type context_parallel_load_balance context_parallel_strategy
      context_parallel_reorder_strategy subslice_shape sharding_strategy
    hone saves and restores in its own way: >
      save_checkpoint_on_start async_checkpointing enable_continuous_checkpointing
      enable_single_replica_ckpt_restoring checkpoint_todelete_subdir
      checkpoint_todelete_full_path checkpoint_storage_target_data_file_size_bytes
      checkpoint_storage_use_ocdbt checkpoint_storage_use_zarr3 checkpoint_storage_concurrent_gb
      enable_orbax_v1 checkpoint_conversion_fn source_checkpoint_layout
      colocated_python_checkpointing enable_autocheckpoint save_config_to_gcs
      enable_multi_tier_checkpointing multi_tier_checkpointing_backup_interval_minutes
      multi_tier_checkpointing_backup_interval_steps enable_emergency_checkpoint
      local_checkpoint_directory local_checkpoint_period grain_use_elastic_iterator
      enable_checkpoint_cloud_logger elastic_enabled elastic_backup_kind elastic_timeout_seconds
      elastic_max_retries elastic_min_slice_count
      load_checkpoint_only_once use_replicator_service replicator_backup_interval_minutes
    it tunes a data loader, or follows from the files: >
      tokenizer_type use_chat_template tokenize_eval_data max_corpus_chars eval_data_columns
      generate_padding_batch_train generate_padding_batch_eval grain_packing_type
      grain_worker_count grain_per_worker_buffer_size grain_num_threads
      grain_prefetch_buffer_size grain_worker_count_eval grain_per_worker_buffer_size_eval
      grain_ram_budget_mb grain_num_threads_eval grain_prefetch_buffer_size_eval
      grain_data_source_max_workers grain_index_storage_option grain_shuffle_buffer_size
      colocated_python_data_input use_tunix_gradient_accumulation formatting_func_kwargs
    it belongs to profiling or monitoring: >
      enable_wandb wandb_project_name wandb_run_name record_internal_nn_metrics
      jax_debug_log_modules profiler upload_all_profiler_results skip_first_n_steps_for_profiler
      profiler_steps hide_profiler_step_metric profile_cleanly profile_periodically_period
      enable_tpu_profiling_options tpu_num_chips_to_profile_per_task
      tpu_num_sparse_core_tiles_to_trace tpu_num_sparse_cores_to_trace managed_mldiagnostics
      managed_mldiagnostics_on_demand_profiling managed_mldiagnostics_run_group
      managed_mldiagnostics_region managed_mldiagnostics_storage_path dump_hlo dump_step
      dump_hlo_local_dir dump_hlo_delete_local_after dump_hlo_gcs_dir dump_hlo_local_module_name
      dump_hlo_module_name dump_hlo_xla_flags dump_hlo_upload_all dump_jaxpr dump_jaxpr_local_dir
      dump_jaxpr_delete_local_after dump_jaxpr_gcs_dir enable_goodput_recording monitor_goodput
      goodput_upload_interval_seconds enable_pathways_goodput monitor_step_time_deviation
      step_deviation_interval_seconds enable_gcp_goodput_metrics
      enable_gcp_step_deviation_metrics report_heartbeat_metric_for_gcp_monitoring
      heartbeat_reporting_interval_in_seconds report_performance_metric_for_gcp_monitoring
      use_vertex_tensorboard vertex_tensorboard_project vertex_tensorboard_region max_checkify
      prometheus_port enable_jax_profiler jax_profiler_port xprof_tpu_power_trace_level
      xprof_e2e_enable_fw_throttle_event xprof_e2e_enable_fw_power_level_event
      xprof_e2e_enable_fw_thermal_event profile_power_events log_config weight_sync_debug
      debug_converter gcs_debug_path
    it belongs to JAX, XLA or Pathways: >
      jax_cache_dir hardware internal_compile internal_compile_num_devices compile_xla_flags
      max_inflight_computations jax_distributed_initialization_timeout
      skip_jax_distributed_system compiled_trainstep_file compile_topology
      compile_topology_num_slices write_estimator_result enable_single_controller
    it belongs to inference or reinforcement: >
      default_prompt max_prefill_predict_length prompt load_from_prefill_dir prefill_cache_dir
      autoregressive_decode_assert decode_sampling_strategy decode_sampling_nucleus_p
      decode_sampling_top_k decode_sampling_temperature inference_microbenchmark_prefill_lengths
      inference_microbenchmark_stages inference_microbenchmark_loop_iters
      inference_microbenchmark_log_file_path inference_microbenchmark_num_samples
      inference_metadata_file inference_server prefill_slice generate_slice
      inference_benchmark_test enable_model_warmup enable_llm_inference_pool multi_sampling
      return_log_prob stack_prefill_result_cache prefill_chunk_size use_chunked_prefill
      enable_prefix_caching prefix_caching_hbm_byte prefix_caching_dram_byte vllm_hf_config_path
      vllm_hf_overrides vllm_additional_config kv_cache_buffer hbm_utilization_vllm
      swap_space_vllm_gb enable_dp_attention async_scheduling max_num_batched_tokens max_num_seqs
      stop_strings use_standalone_converter use_weight_converter log_weight_sync_time
      vllm_load_format system_prompt
    MaxText works it out from other keys: >
      emb_dim mlp_dim moe_mlp_dim num_decoder_layers num_kv_heads num_query_heads
      num_diloco_replicas ici_parallelism dcn_parallelism using_pipeline_parallelism
      num_target_devices global_batch_size_to_train_on global_batch_size_to_eval_on
      global_batch_size_to_load global_batch_size_to_load_eval micro_batch_size_to_train_on
      micro_batch_size_to_eval_on checkpoint_dir metrics_dir tensorboard_dir
      managed_mldiagnostics_dir rampup_end_step tensors_on_device tensors_to_offload
      global_batch_size_to_load_start global_batch_size_to_load_increment
      rampup_samples_per_increment_to_load
  unsupported:
    images and audio:
      {use_multimodal: false, use_audio: false}
    predicting several tokens:
      {mtp_num_layers: 0}
    this kind of attention:
      {attention_output_dim: -1, chunk_attn_window_size: 0, moba: false, use_indexer: false,
       use_qk_clip: false, qk_norm_with_scale: true, temperature_tuning: false}
    this change to the blocks:
      {mhc_expansion_rate: 1, engram_layers: , dense_init_scale: 1, nope_layer_interval: -1}
    this kind of positions:
      {use_untrainable_positional_embedding: false, rope_min_timescale: 1}
    this objective:
      {training_objective: causal_lm, z_loss_multiplier: 0, use_grpo: false}
    this kind of quantised or sparse training:
      {use_manual_quantization: false,
       checkpoint_is_quantized: false, weight_sparsity_n: , weight_sparsity_m: ,
       experimental_sa_quant_q_fp8: false, experimental_sa_quant_k_fp8: false}
    DiLoCo:
      {enable_diloco: false, enable_streaming_diloco: false, ici_diloco_parallelism: 1,
       dcn_diloco_parallelism: 1}
    this change to the optimizer:
      {adam_eps_root: 0, skip_step_on_spikes: false}
    this change to the data:
      {enable_rampup_batch_size: false, expansion_factor_real_data: -1,
       grain_train_mixture_config_path: , olmo_index_path: , formatting_func_path: ,
       data_template_path: , eval_start_step: 0}
    an optimizer's state or an adapter from Orbax:
      {load_full_state_path: , lora_input_adapters_path: , hf_lora_adapter_path: }
    training on after a loss that is not finite:
      {abort_on_nan_loss: true, abort_on_inf_loss: true}
    inference:
      {model_call_mode: }
lora:
  honoured:
    {enable_lora: false, lora_rank: 0, lora_alpha: 0, lora_module_path: , lora_weight_qtype: ,
     lora_tile_size: }
  unsupported:
    an adapter from Orbax: {lora_restore_path: }
dpo:
  honoured: {algo: dpo, orpo_lambda: 0.1, dpo_label_smoothing: 0, dpo_beta: 0.1}
  idle:
    hone cuts a pair only at max_target_length: max_prompt_length
for distillation:
  honoured: {student_overrides: , teacher_overrides: , distill_alpha: 0.5, distill_temperature: 1}
  idle:
    MaxText's distillation does not read it: z_loss_multiplier
  unsupported:
    a loss on the layers' outputs: {distill_beta: 0}
    weights of the loss that change:
      {distill_alpha_schedule: constant, distill_temperature_schedule: constant,
       distill_beta_schedule: constant}
    this way to distil:
      {offline_data_dir: , learn_to_init_mode: false, student_params_to_update: ,
       distill_weights_copy_map: , distill_student_weights_share_map: }
for RL:
  honoured:
    {rl: , batch_size: 1, num_batches: 4, train_fraction: 1, num_test_batches: 5,
     eval_batch_size: -1, num_eval_passes: 1, max_prefill_predict_length: 256,
     decode_sampling_temperature: 0.9, decode_sampling_top_k: 50, decode_sampling_nucleus_p: 1,
     stop_strings: , reward_exact_answer: 1, reward_white_space_format_match: 1,
     reward_exact_format_match: 0.1, reasoning_start_token: <reasoning>,
     reasoning_end_token: </reasoning>, reasoning_start_token_in_prompt: false,
     solution_start_token: <answer>, solution_end_token: </answer>,
     data_template_path: maxtext/examples/chat_templates/gsm8k_rl.json,
     dataset_name: openai/gsm8k, eval_dataset_name: openai/gsm8k, train_split: train,
     eval_split: test, hf_subset: main}
  idle:
    hone samples on the mesh that trains, with its weights: >
      trainer_devices_fraction sampler_devices_fraction chips_per_vm num_trainer_slices
      num_samplers_slices rollout_data_parallelism rollout_tensor_parallelism
      rollout_expert_parallelism use_pathways train_micro_batch_size rollout_micro_batch_size
      max_seq_token_per_tpu free_kv_cache_during_weight_sync gc_collect_after_weight_sync
      vllm_block_size
    hone evaluates with the sampling of training, and reports pass@k: >
      eval_sampling_strategy generation_configs eval_corr_lst eval_make_lst eval_mode
    MaxText's own rewards do not read it: >
      reward_ratio_guess_to_answer_high reward_ratio_guess_to_answer_low
    it tunes the workers that score: >
      math_verify_timeout math_verify_num_procs reward_num_workers reward_worker_timeout_seconds
    it belongs to profiling or monitoring: debug enable_tunix_perf_metrics goodput_job_name
  unsupported:
    this reward, which `grpo.rewards` can replace:
      {reward_partial_format_match: 0, penalty_incorrect_format: 0, penalty_incorrect_answer: 0,
       reward_functions_path: , reward_functions: }
    this change to the data: {dataset_processor_path: , test_batch_start_index: 0}
    replaying the experts of a rollout: {return_routed_experts: false}
rl:
  honoured:
    {num_generations: 2, num_iterations: 1, grpo_beta: 0.08, grpo_epsilon: 0.2, loss_algo: grpo,
     loss_agg_mode: sequence-mean-token-mean}
  idle:
    only use_agentic_rollout reads it: max_concurrency off_policy_steps system_prompt epsilon_high
    it belongs to profiling or to Pathways: >
      reshard_chunk_size profiler_max_num_hosts profiler_start_invocation profiler_num_invocations
      profiler_timeout_secs
  unsupported:
    rollouts that run beside training: {use_agentic_rollout: false}
