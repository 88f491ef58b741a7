# The keys of Model Zoo 2.10 and cerebras-pytorch 2.10, with their defaults.
flags:
  honoured:
    {target_device: , model_dir: , checkpoint_path: , max_steps: , eval_steps: , num_csx: ,
     load_checkpoint_states: }
  idle:
    it sets up a CSX cluster or its compiler: &cluster >
      cbcore_image compile_dir credentials_path debug_args debug_args_path disable_version_check ini
      job_labels job_priority job_time_sec mgmt_address mgmt_namespace mount_dirs num_act_servers
      num_wgt_servers num_workers_per_csx python_paths wsc_log_level
    hone logs, loads and connects in its own way: >
      logging disable_strict_checkpoint_loading dist_addr dist_backend init_method
  unsupported: &dry_runs
    compiling without a run, which `hone plan` replaces: {compile_only: false, validate_only: false}
the file:
  honoured: trainer
trainer:
  honoured: init fit validate validate_all
init:
  honoured:
    {device: , backend: , model_dir: ./model_dir, seed: , model: , optimizer: , schedulers: ,
     precision: , sparsity: , loop: , checkpoint: , logging: , callbacks: , loggers: , logger: }
  idle:
    the launcher restarts a job: autorestart
backend:
  honoured: backend_type cluster_config
  idle:
    it sets up a CSX cluster or its compiler: >
      compile_dir artifact_dir max_checkpoints log_initialization retrace_every_iteration
    hone connects its processes in its own way: >
      enable_distributed main_process_id dist_backend init_method sync_batchnorm
  unsupported: *dry_runs
cluster_config:
  honoured: {num_csx: 1}
  idle:
    it sets up a CSX cluster or its compiler: >
      cbcore_image credentials_path disable_version_check job_labels job_priority job_time_sec
      max_act_per_csx max_wgt_servers mgmt_address mgmt_namespace mount_dirs num_workers_per_csx
      python_paths workflow_id
model:
  honoured:
    {name: gpt2, vocab_size: 50257, max_position_embeddings: 1024, hidden_size: 768,
     num_hidden_layers: 12, num_heads: 12, filter_size: 3072, attention_inner_dim: ,
     attention_module: aiayn_attention, extra_attention_params: , share_embedding_weights: true,
     position_embedding_type: learned, rotary_dim: , rope_theta: 10000, pos_scaling_type: linear,
     pos_scaling_factor: 1, pos_scaling_extra_args: , norm_type: layernorm, layer_norm_epsilon: 1e-5,
     norm_first_sandwich: false, nonlinearity: gelu, use_projection_bias_in_attention: true,
     use_ffn_bias_in_attention: true, use_ffn_bias: true, use_bias_in_output: false,
     attention_type: scaled_dot_product, attention_logits_alpha: 1, scale_qk_dot_by_d: ,
     scale_qk_dot_by_layer_idx: false, attention_logit_softcapping: , final_logit_softcapping: ,
     attention_sliding_window_length: , sliding_window_every_other_decoder_layer: false,
     sliding_window_every_other_decoder_layer_pattern: full_attention_first, embeddings_scale: 1,
     output_logits_scale: , output_logits_alpha: , scale_output_logits_by_d: true,
     mup_base_hidden_size: , mup_base_filter_size: , initializer_range: 0.02, initializer: ,
     embedding_initializer: , output_layer_initializer: , ffn_initializer: ,
     ffn_output_layer_initializer: , dropout_rate: 0.1, embedding_dropout_rate: , embd_pdrop: ,
     attention_dropout_rate: 0.1, loss_scaling: num_tokens, loss_weight: 1, moe: , moe_params: ,
     embedding_layer_norm: false, use_untied_layer_norm: false, residual_dropout_rate: ,
     attention_initializer: }
  idle:
    it chooses a kernel or a rounding: >
      attention_kernel attention_softmax_fp32 boundary_casting dtype fold_rope_consts
      use_experimental_flex_api mixed_precision fp16_type
    it belongs to inference, or to a feature that is off: >
      start_token loop_dim stop_sequences max_tokens temperature top_k top_p
      num_relative_attention_buckets attention_qk_norm_eps rel_distance_extra_args
    hone always reports perplexity and accuracy: compute_eval_metrics
  unsupported:
    this kind of attention:
      {attention_sink_tokens: , use_sink_token: false, attention_vertical_column_spacing: ,
       attention_vertical_column_width: , attention_chunk_size: , attention_qk_norm_layer: ,
       fixed_sparse_attention: , memory_tokens: , cross_attention_layers: , rel_distance_mode: default,
       alibi_trainable_slopes: false}
    this change to the blocks:
      {num_extra_input_vocab_tokens: 0, constant_pos_embedding: ,
       position_embedding_offset: 0, extra_ffn_params: , lr_adjustment_groups: }
moe:
  honoured:
    {num_experts: 0, num_shared_experts: , top_k: 1, load_balancing_loss_coef: 0,
     null_expert_bias: 0, expert_weighting_normalization: true, gate_initializer: }
  idle:
    it chooses a kernel or a rounding: moe_implementation router_fp32
    it belongs to a feature that is off: sinkhorn_n_iters
  unsupported:
    this kind of routing:
      {routing_algorithm: learned, router_selection_nonlinearity: softmax, router_use_bias: false,
       expert_weighting_nonlinearity: softmax, probability_before_ffn: false}
extra_attention_params:
  honoured: {num_kv_groups: 1}
pos_scaling_extra_args:
  honoured: low_freq_factor high_freq_factor original_max_position_embeddings
initializer normal:
  honoured: {name: , std: 0.05}
  unsupported: &mean
    a mean other than 0: {mean: 0}
initializer truncated_normal:
  honoured: {name: , std: 0.05, a: , b: }
  unsupported: *mean
initializer uniform:
  honoured: {name: , a: -0.05, b: 0.05}
initializer xavier_normal: &xavier
  honoured: {name: , gain: 1}
initializer xavier_uniform: *xavier
initializer glorot_normal: *xavier
initializer glorot_uniform: *xavier
optimizer SGD:
  <<: &optimizer
    tolerates_unknown: true
    unsupported:
      maximising the loss: {maximize: false}
      tags on parameters: {params: }
  honoured:
    {lr: , learning_rate: , adjust_learning_rate: , weight_decay: 0, momentum: 0, dampening: 0,
     nesterov: false}
optimizer Adam:
  <<: *optimizer
  honoured:
    {lr: 1e-3, learning_rate: , adjust_learning_rate: , weight_decay: 0, betas: [0.9, 0.999],
     eps: 1e-6, amsgrad: false}
  idle:
    Adam always corrects: correct_bias
optimizer AdamW:
  <<: *optimizer
  honoured:
    {lr: 1e-3, learning_rate: , adjust_learning_rate: , weight_decay: 0, betas: [0.9, 0.999],
     eps: 1e-6, amsgrad: false, correct_bias: true}
optimizer Adadelta:
  <<: *optimizer
  honoured:
    {lr: 1, learning_rate: , adjust_learning_rate: , weight_decay: 0, rho: 0.9, eps: 1e-6}
optimizer Adafactor:
  <<: *optimizer
  honoured:
    {lr: , learning_rate: , adjust_learning_rate: , weight_decay: 0, eps: [1e-30, 1e-3],
     scale_parameter: true}
  unsupported:
    this change to Adafactor:
      {clip_threshold: 1, decay_rate: -0.8, beta1: , relative_step: false, warmup_init: false,
       params: }
optimizer Adagrad:
  <<: *optimizer
  honoured:
    {lr: 1e-2, learning_rate: , adjust_learning_rate: , weight_decay: 0, lr_decay: 0, eps: 1e-6,
     initial_accumulator_value: 0}
optimizer Adamax:
  <<: *optimizer
  honoured:
    {lr: 1e-3, learning_rate: , adjust_learning_rate: , weight_decay: 0, betas: [0.9, 0.999],
     eps: 1e-6}
optimizer ASGD:
  <<: *optimizer
  honoured:
    {lr: 1e-2, learning_rate: , adjust_learning_rate: , weight_decay: 0, lambd: 1e-4, alpha: 0.75}
  idle:
    nothing reads the average: t0
optimizer Lamb:
  <<: *optimizer
  honoured:
    {lr: 1e-3, learning_rate: , adjust_learning_rate: , weight_decay: 0, betas: [0.9, 0.999],
     eps: 1e-6, adam: false}
optimizer Lion:
  <<: *optimizer
  honoured:
    {lr: 1e-4, learning_rate: , adjust_learning_rate: , weight_decay: 0, betas: [0.9, 0.99]}
optimizer NAdam:
  <<: *optimizer
  honoured:
    {lr: 2e-3, learning_rate: , adjust_learning_rate: , weight_decay: 0, betas: [0.9, 0.999],
     eps: 1e-8, momentum_decay: 4e-3}
optimizer RAdam:
  <<: *optimizer
  honoured:
    {lr: 1e-3, learning_rate: , adjust_learning_rate: , weight_decay: 0, betas: [0.9, 0.999],
     eps: 1e-6}
optimizer RMSprop:
  <<: *optimizer
  honoured:
    {lr: 1e-2, learning_rate: , adjust_learning_rate: , weight_decay: 0, alpha: 0.99, eps: 1e-8,
     momentum: 0, centered: false}
optimizer Rprop:
  <<: *optimizer
  honoured:
    {lr: 1e-3, learning_rate: , adjust_learning_rate: , etas: [0.5, 1.2], step_sizes: [1e-6, 50]}
adjust_learning_rate:
  honoured: embedding decoder_kernel decoder_attention decoder_input_ffn decoder_output_ffn
scheduler ConstantLR:
  honoured: learning_rate total_iters
  unsupported: &tags
    rates for some parameters: {param_group_tags: }
scheduler LinearLR:
  honoured:
    {initial_learning_rate: , end_learning_rate: , total_iters: }
  unsupported: *tags
  idle: &cycle
    the rate holds after total_iters all the same: cycle
scheduler PolynomialLR:
  honoured:
    {initial_learning_rate: , end_learning_rate: , total_iters: , power: 1}
  unsupported: *tags
  idle: *cycle
scheduler CosineDecayLR:
  honoured:
    {initial_learning_rate: , end_learning_rate: , total_iters: }
  unsupported: *tags
scheduler ExponentialLR:
  honoured:
    {initial_learning_rate: , total_iters: , decay_rate: , staircase: false}
  unsupported: *tags
scheduler InverseExponentialTimeDecayLR:
  honoured:
    {initial_learning_rate: , step_exponent: , total_iters: , decay_rate: , staircase: false}
  unsupported: *tags
scheduler InverseSquareRootDecayLR:
  honoured:
    {initial_learning_rate: 1, scale: 1, warmup_steps: 1, total_iters: }
  unsupported: *tags
scheduler PiecewiseConstantLR:
  honoured:
    {learning_rates: , milestones: , total_iters: }
  unsupported: *tags
scheduler MultiStepLR:
  honoured:
    {initial_learning_rate: , gamma: , milestones: , total_iters: }
  unsupported: *tags
scheduler StepLR:
  honoured:
    {initial_learning_rate: , step_size: , gamma: , total_iters: }
  unsupported: *tags
scheduler MultiplicativeLR:
  honoured:
    {initial_learning_rate: , coefficient: , total_iters: }
  unsupported: *tags
scheduler CosineAnnealingLR:
  honoured:
    {initial_learning_rate: , T_max: , eta_min: 0, total_iters: }
  unsupported: *tags
scheduler CyclicLR:
  honoured:
    {base_lr: , max_lr: , step_size_up: 2000, step_size_down: , mode: triangular, gamma: 1,
     total_iters: }
  unsupported: *tags
  idle:
    mode decides it: scale_mode
scheduler OneCycleLR:
  honoured:
    {initial_learning_rate: , max_lr: , total_steps: 1000, pct_start: 0.3, final_div_factor: 1e4,
     three_phase: false, anneal_strategy: cos, total_iters: }
  unsupported: *tags
scheduler SequentialLR:
  honoured:
    {schedulers: , milestones: , total_iters: }
  unsupported: *tags
scheduler ChainedScheduler:
  honoured:
    {schedulers: , total_iters: }
  unsupported: *tags
scheduler ChainedLR:
  honoured:
    {schedulers: , total_iters: }
  unsupported: *tags
scheduler ScalePerParamLR:
  honoured:
    {scheduler: , total_iters: }
  unsupported: *tags
scheduler CosineAnnealingWarmRestarts:
  honoured: {initial_learning_rate: , T_0: , eta_min: 0, total_iters: }
  unsupported:
    <<: *tags
    growing cycles: {T_mult: 1}
precision:
  honoured:
    {enabled: true, fp16_type: bfloat16, loss_scaling_factor: 1, max_gradient_norm: ,
     max_gradient_value: }
  idle:
    it chooses a rounding on CSX: precision_opt_level
    only fp16 needs a loss scale, and hone adapts and logs its own: >
      initial_loss_scale steps_per_increase min_loss_scale max_loss_scale log_loss_scale
sparsity:
  honoured:
    {algorithm: static, sparsity: , init_method: random, param_filter: , update: , drop_fraction: 0.3}
  idle:
    hone always logs the level: add_summaries
update:
  honoured: {freq: 1, start: 0, stop: }
  unsupported:
    a list of steps: {steps: }
sparsity curve:
  honoured: {type: , value: , init: , slope: , half_period: }
  unsupported:
    this curve: {minimum: 0, gamma: , beta: , final: , values: }
loop:
  honoured:
    {num_steps: , max_steps: , num_epochs: , steps_per_epoch: , eval_frequency: 1.0, eval_steps: ,
     grad_accum_steps: 1}
checkpoint:
  honoured: {steps: , autoload_last_checkpoint: true}
  idle:
    the seed gives the first weights again: save_initial_checkpoint
    hone saves and restores in its own way: >
      disable_strict_checkpoint_loading checkpoint_name checkpoint_root strict_version
logging:
  honoured: log_steps
  idle:
    hone logs in its own way: log_level wsc_log_level enable_act_frequency
callback CheckLoss: {}
callback ComputeNorm: {}
callback CountParams:
  idle:
    hone lists every parameter: search_and_replace
callback RateProfiler: {}
callback FlopUtilization: {}
callback LogOptimizerParamGroup:
  idle:
    hone logs each group's rate and decay: keys
callback KeepNCheckpoints:
  honoured: n
callback LoadCheckpointStates:
  honoured: {load_checkpoint_states: all}
callback Lora:
  honoured: lora_params
lora_params:
  honoured: {r: , alpha: 1, dropout: 0, target_modules: }
  idle:
    hone keeps adapters apart until `hone export --merge`: merge_weights fan_in_fan_out
callbacks:
  idle:
    it sets up a CSX cluster or its compiler: >
      GlobalFlags ScopedTrainFlags ScopedValidateFlags DebugArgsPath
    hone logs in its own way: >
      LogSparsity LogInputSummaries ModelEvalMetrics ModelZooParamsMetadata SamplesStreamedInfo
      SavePerformanceData TimeRemaining DurationProfiler OpProfiler HFCacheDir TelemetryLogger
logger ProgressLogger: {}
logger TensorBoardLogger:
  honoured: summary_dir
  idle:
    hone logs in its own way: legacy_event_dirs
fit:
  honoured: train_dataloader val_dataloader ckpt_path
validate:
  honoured: val_dataloader ckpt_path
validate_all:
  honoured: val_dataloaders ckpt_paths
a data loader:
  honoured:
    {data_processor: , data_dir: , mixture: , batch_size: , shuffle: false, shuffle_seed: 0,
     drop_last: true, max_sequence_length: , num_samples: }
  idle:
    it tunes a data loader, or follows from the files: >
      num_workers prefetch_factor persistent_workers use_worker_cache micro_batch_size vocab_size
      repeat use_vsl pad_last mixed_precision fp16_type features_list
  unsupported:
    this change to the data: {data_transforms: , data_subset: , dataset_map_fn: , sort_files: true}
mixture:
  honoured: data_dir weight
  unsupported:
    this change to the data: {data_subset: }
the legacy file:
  tolerates_unknown: true
  honoured: model train_input eval_input optimizer sparsity runconfig
  idle:
    it describes the run to people, or to Weights & Biases: description wandb
runconfig:
  tolerates_unknown: true
  honoured: >
    model_dir seed target_device num_csx num_steps max_steps num_epochs steps_per_epoch
    eval_frequency eval_steps checkpoint_steps autoload_last_checkpoint checkpoint_path
    load_checkpoint_states max_checkpoints log_steps summary_dir
  idle:
    it sets up a CSX cluster or its compiler: *cluster
    hone logs, saves and connects in its own way: >
      logging save_initial_checkpoint disable_strict_checkpoint_loading check_loss_values
      save_losses log_input_summaries legacy_event_dirs enable_act_frequency precision_opt_level
      enable_distributed main_process_id dist_backend init_method sync_batchnorm transfer_processes
      retrace_every_iteration lazy_initialization log_initialization hf_cache_dir mode
  unsupported: *dry_runs
