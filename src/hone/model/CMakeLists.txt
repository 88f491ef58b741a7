hone_layer(model
  SOURCES adaptation.cpp architecture.cpp conversion.cpp cost.cpp decoder.cpp decoder_parameters.cpp deferred.cpp
          expert_exchange.cpp expert_stacks.cpp forward.cpp gathered.cpp image_encoder.cpp json_keys.cpp lazy_tensor.cpp lora.cpp
          lora_modules.cpp merge.cpp model.cpp packing.cpp parameter.cpp quantization.cpp rope.cpp
          router_stats.cpp sharding.cpp token_rows.cpp weights.cpp wide_layers.cpp
          blocks/attention.cpp
          blocks/builder.cpp blocks/delta_net.cpp blocks/expert_mlps.cpp blocks/experts.cpp blocks/heads.cpp
          blocks/latent_attention.cpp blocks/layer.cpp blocks/layer_inputs.cpp blocks/layer_pass.cpp
          blocks/mlp.cpp blocks/recurrent.cpp blocks/router.cpp blocks/short_convolution.cpp
          families/dense.cpp families/equivalents.cpp families/families.cpp families/family_parts.cpp families/gemma.cpp
          families/gpt.cpp families/hybrids.cpp families/mixtures.cpp families/own_family.cpp
  PUBLIC hone::parallel hone::config hone::text)
target_precompile_headers(hone_model REUSE_FROM hone_ops)
