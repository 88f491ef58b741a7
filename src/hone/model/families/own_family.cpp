#include "hone/model/families/own_family.h"

#include <algorithm>
#include <cmath>

#include "hone/model/families/family_parts.h"

namespace hone::model {
namespace {

// What is left out follows hidden_size, so that one key shrinks the model.
void read_own_sizes(JsonKeys& keys, Architecture& a) {
  a.vocab_size = keys.size("vocab_size", 32000);
  a.max_positions = keys.size("max_position_embeddings", 2048);
  a.hidden_size = keys.size("hidden_size", 768);
  a.mlp_size = keys.size("intermediate_size", 4 * a.hidden_size);
  a.layers = keys.size("num_hidden_layers", 12, kMostLayers);
  a.head_size = keys.size("head_dim", 0, 4096);
  const int64_t usual_heads = a.hidden_size / (a.head_size > 0 ? a.head_size : 64);
  a.heads = keys.size("num_attention_heads", std::max<int64_t>(usual_heads, 1), 4096);
  a.kv_heads = keys.size("num_key_value_heads", a.heads);
  require_multiple(keys, "num_key_value_heads", a.kv_heads, "num_attention_heads", a.heads);
  if (a.head_size > 0) return;
  require_multiple(keys, "num_attention_heads", a.heads, "hidden_size", a.hidden_size);
  a.head_size = a.hidden_size / a.heads;
}

void read_own_blocks(JsonKeys& keys, Architecture& a) {
  if (read_choice(keys, "norm", {"rms", "layer"}) == 1) a.norm = ops::NormKind::kLayer;
  a.norm_eps = keys.number("norm_eps", 1e-6);
  a.norm_adds_one = keys.flag("norm_adds_one", false);
  add_branch_norms(keys.flag("norm_after_attention", false), keys.flag("norm_after_mlp", false), a);
  enum : size_t { kNo, kOneNorm, kTwoNorms };
  const size_t parallel = read_choice(keys, "parallel_block", {"none", "one_norm", "two_norms"});
  a.is_parallel = parallel != kNo;
  if (parallel == kOneNorm) a.names.mlp_norm = "";
  if (keys.flag("qk_norm", false)) add_head_norms(a);
  if (keys.flag("fused_qkv", false)) a.names.attention_in = {"self_attn.qkv_proj"};
  if (keys.flag("learned_query_scale", false)) a.names.query_scale = "self_attn.query_scale";
  a.attention_scale = keys.number("attention_multiplier", 1) /
                      std::pow(a.head_size, keys.number("attention_scale_power", 0.5));
  a.attention_scale_falls_by_layer = keys.flag("scale_attn_by_inverse_layer_idx", false);
  a.attention_soft_cap = keys.number("attn_logit_softcapping", 0);
  a.attention_bias = keys.flag("attention_bias", false);
  a.attention_out_bias = keys.flag("attention_out_bias", false);
  a.activation = read_activation(keys, "hidden_act", "silu");
  a.gated_mlp = keys.flag("gated_mlp", true);
  if (!a.gated_mlp) a.names.mlp_in = {"mlp.up_proj"};
  a.mlp_bias = keys.flag("mlp_bias", false);
}

void read_own_ends(JsonKeys& keys, Architecture& a) {
  a.embedding_scale = keys.number("embedding_multiplier", 1) *
                      std::pow(a.hidden_size, keys.number("embedding_scale_power", 0));
  if (keys.flag("embedding_norm", false)) a.names.embedding_norm = "embed_norm";
  a.scales_positions = keys.flag("scale_positions", false);
  a.tied_head = keys.flag("tie_word_embeddings", false);
  a.head_bias = keys.flag("lm_head_bias", false);
  a.logit_scale = keys.number("logit_multiplier", 1) /
                  std::pow(a.hidden_size, keys.number("logit_scale_power", 0));
  a.logit_soft_cap = keys.number("final_logit_softcapping", 0);
}

void read_own_windows(JsonKeys& keys, Architecture& a) {
  const int64_t window = keys.size("sliding_window", 0);
  const std::string pattern = keys.text("window_pattern", "L");
  if (pattern.empty() || pattern.find_first_not_of("LG") != std::string::npos) {
    keys.refuse("window_pattern", "use L for a layer with the window and G for one without");
  }
  for (int64_t i = 0; i < a.layers; ++i)
    a.layer_kinds.push_back({pattern[i % pattern.size()] == 'L' ? window : 0});
}

void read_own_positions(JsonKeys& keys, Architecture& a) {
  enum : size_t { kRotary, kLearned, kSinusoidal, kAlibi };
  const size_t kind =
      read_choice(keys, "positions", {"rotary", "learned", "sinusoidal", "alibi", "none"});
  if (kind == kLearned) a.names.positions = "embed_positions";
  a.has_alibi = kind == kAlibi;
  if (a.has_alibi && a.attention_soft_cap > 0)
    keys.refuse("attn_logit_softcapping", "it does not go with ALiBi; remove it");
  a.sinusoidal_positions = kind == kSinusoidal;
  if (a.sinusoidal_positions && a.hidden_size % 2 != 0)
    keys.refuse("hidden_size", "sinusoidal positions come in pairs; make it even");
  if (kind != kRotary) return;
  RopeDefaults defaults{
      .head_size = a.head_size, .max_positions = a.max_positions, .turned = 1, .is_own = true};
  a.ropes.push_back(read_rope(keys, defaults));
  a.rotates_neighbours = keys.flag("rope_interleaved", false);
  defaults.theta = keys.number("rope_local_base_freq", 0);
  if (defaults.theta > 0) a.ropes.push_back(read_rope(keys, {Json::object(), ""}, defaults));
  for (LayerKind& layer : a.layer_kinds) layer.rope = layer.window > 0 ? a.ropes.size() - 1 : 0;
}

void read_own_experts(JsonKeys& keys, Architecture& a) {
  if (!a.gated_mlp) keys.refuse("num_experts", "experts have a gate; set gated_mlp to true");
  read_experts(keys, {0, 2, a.mlp_size}, a);
  a.routing.normalizes = keys.flag("norm_topk_prob", true);
  if (a.routing.normalizes) a.routing.spare = keys.number("null_expert_bias", 0);
  a.shared_expert_size = keys.size("shared_expert_intermediate_size", 0);
  if (a.shared_expert_size > 0) a.names.shared_expert = "mlp.shared_expert";
}

}  // namespace

Architecture read_own_family(JsonKeys& keys) {
  Architecture a;
  a.names = llama_names();
  read_own_sizes(keys, a);
  read_own_blocks(keys, a);
  read_own_ends(keys, a);
  read_own_windows(keys, a);
  read_own_positions(keys, a);
  if (keys.size("num_experts", 1) > 1) read_own_experts(keys, a);
  return a;
}

}  // namespace hone::model
