# The keys of LLaMA-Factory at commit ff6d4d12, beside those of TrainingArguments.
the config:
  honoured:
    {model_name_or_path: , model_revision: , adapter_name_or_path: , add_special_tokens: ,
     quantization_bit: , quantization_method: bnb, stage: sft, finetuning_type: lora, lora_rank: 8,
     lora_alpha: , lora_dropout: 0, lora_target: all, additional_target: , use_rslora: false,
     use_dora: false, loraplus_lr_ratio: , pure_bf16: false, pref_beta: 0.1, pref_loss: sigmoid,
     simpo_gamma: 0.5, kto_chosen_weight: 1, kto_rejected_weight: 1,
     dpo_label_smoothing: 0, dataset: , eval_dataset: , dataset_dir: data, template: ,
     cutoff_len: 2048, max_samples: , val_size: 0, packing: , neat_packing: false, default_system: ,
     enable_thinking: , mask_history: false, disable_shuffling: false, early_stopping_steps: }
  idle:
    it chooses a kernel, a rounding or what is recomputed: >
      flash_attn use_unsloth use_unsloth_gc enable_liger_kernel use_v1_kernels double_quantization
      disable_gradient_checkpointing use_reentrant_gc upcast_layernorm upcast_lmhead_output
      low_cpu_mem_usage fp8 fp8_backend fp8_enable_fsdp_float8_all_gather use_fast_tokenizer
      resize_vocab
    hone spreads a run over the devices by itself, and `mesh` chooses another way: >
      ray_num_workers ray_run_name ray_storage_path resources_per_worker placement_strategy
    hone reads and batches rows in its own way: >
      preprocessing_num_workers preprocessing_batch_size overwrite_cache tokenized_path streaming
      buffer_size cache_dir data_shared_file_system ignore_pad_token_for_loss eval_on_each_dataset
    hone logs every step in its own way: >
      plot_loss compute_accuracy include_effective_tokens_per_second print_param_status use_swanlab
      swanlab_project swanlab_workspace swanlab_run_name swanlab_mode swanlab_api_key swanlab_logdir
      swanlab_lark_webhook_url swanlab_lark_secret
    hone runs no code of a model's: trust_remote_code
    hone takes its token from HF_TOKEN: hf_hub_token
    hone trains only a model's text part: >
      freeze_vision_tower freeze_multi_modal_projector image_max_pixels video_max_pixels media_dir
    only a method that hone lacks reads it: >
      freeze_trainable_layers freeze_trainable_modules freeze_extra_modules oft_rank oft_block_size
      oft_target module_dropout pissa_iter pissa_convert loraplus_lr_embedding
      galore_target galore_rank galore_update_interval
      galore_scale galore_proj_type galore_layerwise apollo_target apollo_rank apollo_update_interval
      apollo_scale apollo_proj apollo_proj_type apollo_scale_type apollo_layerwise apollo_scale_front
      badam_mode badam_start_block badam_switch_mode badam_switch_interval badam_update_ratio
      badam_mask_mode badam_verbose asft_alpha eaft_alpha ppo_buffer_size ppo_epochs ppo_score_norm
      ppo_target ppo_whiten_rewards reward_model_type
  unsupported:
    these optimizers:
      {use_galore: false, use_apollo: false, use_badam: false, use_adam_mini: false, use_muon: false}
    these losses:
      {use_dft_loss: false, use_asft_loss: false, use_eaft_loss: false, pref_ftx: 0,
       pref_bco_weight: 0, ld_alpha: , train_on_prompt: false}
    these changes to a model:
      {use_llama_pro: false, mixture_of_depths: , pissa_init: false, create_new_adapter: false,
       rope_scaling: , shift_attn: false, quantization_type: nf4, freeze_language_model: false}
    other reference or reward models: {ref_model: , ref_model_adapters: , reward_model: }
    other ways to mix or write rows: {mix_strategy: concat, interleave_probs: , tool_format: }
    predictions here, which `eval.metrics` scores: {predict_with_generate: false}
    Megatron and other engines: {use_mca: false, use_megatron_bridge: false, use_hyper_parallel: false, use_kt: false}
dataset_info.json:
  honoured:
    {file_name: , hf_hub_url: , subset: , split: train, folder: , num_samples: , formatting: alpaca,
     ranking: false, columns: , tags: }
  idle:
    hone reads from the Hugging Face Hub: ms_hub_url om_hub_url
  unsupported:
    data from a script or a cloud file, which data.train replaces: {script_url: , cloud_file_name: }
columns:
  honoured:
    {prompt: instruction, query: input, response: output, messages: conversations, system: ,
     chosen: chosen, rejected: rejected, history: , kto_tag: , tools: }
  unsupported:
    images or sound: {images: , videos: , audios: }
tags:
  honoured:
    {role_tag: from, content_tag: value, user_tag: human, assistant_tag: gpt, system_tag: system,
     observation_tag: observation, function_tag: function_call}
