// The families in which most layers have a recurrent state in place of attention.

#include "hone/base/integers.h"
#include "hone/model/families/family_parts.h"

namespace hone::model {

namespace {

constexpr int64_t kMostTaps = 64;

void place_mixers(Mixer mixer, const std::vector<bool>& has_it, Architecture& a) {
  for (int64_t i = 0; i < a.layers; ++i) {
    if (has_it[i]) a.layer_kinds[i] = {.mixer = mixer};
  }
}

int64_t read_lfm2_mlp_size(JsonKeys& keys, int64_t stated) {
  const int64_t size = keys.size("block_ff_dim", stated);
  const int64_t multiple = keys.size("block_multiple_of", 256);
  const std::string key = "block_ffn_dim_multiplier";
  const double factor = keys.number(key, keys.has(key) ? 0 : 1);
  if (!keys.flag("block_auto_adjust_ff_dim", true)) return size;
  const int64_t narrowed = std::max<int64_t>(2 * size / 3, 1);
  if (factor == 0) return narrowed;
  if (factor > 64 || factor * narrowed < 1) keys.refuse(key, "gives no usable size; use about 1");
  return round_up(static_cast<int64_t>(factor * narrowed), multiple);
}

Architecture read_lfm2(JsonKeys& keys) {
  Architecture a = read_sizes(keys, {65536, 128000, 2560, 12288, 32, 32, 8, 0, 0, true, 0});
  ModuleNames& names = a.names;
  names.final_norm = "embedding_norm";
  names.attention_norm = "operator_norm";
  names.attention_out = "self_attn.out_proj";
  names.query_norm = "self_attn.q_layernorm";
  names.key_norm = "self_attn.k_layernorm";
  names.mlp_norm = "ffn_norm";
  names.mlp_in = {"feed_forward.w1", "feed_forward.w3"};
  names.mlp_out = "feed_forward.w2";
  a.norm_eps = keys.number("norm_eps", 1e-5);
  a.tied_head = keys.flag("tie_embedding", a.tied_head);
  a.mlp_size = read_lfm2_mlp_size(keys, a.mlp_size);
  a.convolution_taps = keys.size("conv_L_cache", 3, kMostTaps);
  a.convolution_bias = keys.flag("conv_bias", false);
  add_rope(read_rope(keys, {a.head_size, a.max_positions, 1e6}), a);
  const auto attends = read_layer_list(keys, "full_attn_idxs", a.layers);
  const auto convolves = [&](int64_t layer) { return attends && !(*attends)[layer]; };
  place_mixers(Mixer::kConvolution, read_layer_types(keys, a.layers, "conv", convolves), a);
  return a;
}

Architecture read_delta_kind(JsonKeys& keys, const Defaults& defaults) {
  Architecture a = read_llama_kind(keys, defaults, 1e4, 0.25);
  read_attention_bias(keys, a);
  add_head_norms(a);
  a.norm_adds_one = a.gates_attention = true;
  if (!keys.flag("attn_output_gate", true))
    keys.refuse("attn_output_gate", "this family always has the gate; remove the key");
  a.convolution_taps = keys.size("linear_conv_kernel_dim", 4, kMostTaps);
  a.delta_net = {
      keys.size("linear_num_key_heads", 16, 4096), keys.size("linear_num_value_heads", 32, 4096),
      keys.size("linear_key_head_dim", 128, 4096), keys.size("linear_value_head_dim", 128, 4096)};
  require_multiple(keys, "linear_num_key_heads", a.delta_net.key_heads, "linear_num_value_heads",
                   a.delta_net.value_heads);
  const int64_t period = keys.size("full_attention_interval", 4);
  const auto is_linear = [&](int64_t layer) { return (layer + 1) % period != 0; };
  place_mixers(Mixer::kDeltaNet, read_layer_types(keys, a.layers, "linear_attention", is_linear),
               a);
  a.stored.loads_as_text = true;
  a.stored.unused = {"mtp."};  // It predicts a second token, for speculative decoding.
  keys.skip({"mtp_num_hidden_layers", "mtp_use_dedicated_embeddings", "mamba_ssm_dtype"});
  return a;
}

Architecture read_qwen3_next(JsonKeys& keys) {
  Architecture a = read_delta_kind(keys, {151936, 32768, 2048, 5632, 48, 16, 2, 256});
  a.delta_net.is_fused = true;
  read_qwen_experts(keys, {512, 10, 512}, 512, a);
  a.routing.normalizes = keys.flag("norm_topk_prob", true);
  return a;
}

Architecture read_qwen3_5(JsonKeys& keys) {
  return read_delta_kind(keys, {248320, 32768, 4096, 12288, 32, 16, 4, 256});
}

Architecture read_qwen3_5_moe(JsonKeys& keys) {
  Architecture a = read_delta_kind(keys, {248320, 32768, 2048, 512, 40, 16, 2, 256});
  refuse_switch(keys, "mlp_only_layers", "dense layers in this family");
  read_qwen_experts(keys, {256, 8, 512}, 512, a);
  a.stored.expert_parts.clear();
  return a;
}

}  // namespace

std::vector<Family> hybrid_families() {
  return {
      {"lfm2", "Lfm2ForCausalLM", read_lfm2},
      {"qwen3_5_moe_text", "Qwen3_5MoeForCausalLM", read_qwen3_5_moe},
      {"qwen3_5_text", "Qwen3_5ForCausalLM", read_qwen3_5},
      {"qwen3_next", "Qwen3NextForCausalLM", read_qwen3_next},
  };
}

}  // namespace hone::model
