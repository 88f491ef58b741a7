// Gemma 1 to 4.

#include <charconv>
#include <cmath>
#include <map>

#include "hone/model/families/family_parts.h"

namespace hone::model {

namespace {

// Its null turns the cap off, while its absence takes the default.
double read_cap(JsonKeys& keys, const std::string& key, double fallback) {
  return keys.number(key, keys.has(key) ? 0 : fallback);
}

Architecture read_gemma_kind(JsonKeys& keys, Defaults defaults) {
  defaults.tied_head = true;
  defaults.padding_id = 0;
  Architecture a = read_sizes(keys, defaults);
  read_attention_bias(keys, a);
  a.norm_adds_one = true;
  a.embedding_scale = std::sqrt(a.hidden_size);
  return a;
}

Architecture read_gemma(JsonKeys& keys) {
  Architecture a = read_gemma_kind(keys, {256000, 8192, 3072, 24576, 28, 16, 16, 256});
  // The published files say `gelu`, but the models were trained with its tanh form.
  const bool is_stated =
      keys.value("hidden_activation").is_null() && keys.text("hidden_act", "gelu") != "gelu";
  const std::string key = is_stated ? "hidden_act" : "hidden_activation";
  a.activation = read_activation(keys, key, "gelu_pytorch_tanh");
  a.config["hidden_act"] = keys.text(key, "gelu_pytorch_tanh");
  add_rope(read_rope(keys, {a.head_size, a.max_positions}), a);
  return a;
}

// Gemma 2 and 3: a norm on both sides of each branch, and every `period`th layer without a window.
Architecture read_later_gemma(JsonKeys& keys, const Defaults& defaults, int64_t period) {
  Architecture a = read_gemma_kind(keys, defaults);
  require_multiple(keys, "num_attention_heads", a.heads, "hidden_size", a.hidden_size);
  add_branch_norms(true, true, a);
  a.activation = read_activation(keys, "hidden_activation", "gelu_pytorch_tanh");
  a.attention_scale = 1 / std::sqrt(keys.size("query_pre_attn_scalar", 256));
  place_windows(
      keys, read_window(keys, 4096), [&](int64_t layer) { return (layer + 1) % period != 0; }, a);
  keys.skip({"hidden_act", "sliding_window_size"});
  return a;
}

Architecture read_gemma2(JsonKeys& keys) {
  Architecture a = read_later_gemma(keys, {256000, 8192, 2304, 9216, 26, 8, 4, 256}, 2);
  a.attention_soft_cap = read_cap(keys, "attn_logit_softcapping", 50);
  a.logit_soft_cap = read_cap(keys, "final_logit_softcapping", 30);
  add_rope(read_rope(keys, {a.head_size, a.max_positions}), a);
  return a;
}

Architecture read_gemma3(JsonKeys& keys) {
  Architecture a = read_later_gemma(keys, {262208, 131072, 2304, 9216, 26, 8, 4, 256},
                                    keys.size("sliding_window_pattern", 6));
  keys.skip({"_sliding_window_pattern"});
  add_head_norms(a);
  a.logit_soft_cap = read_cap(keys, "final_logit_softcapping", 0);
  read_two_ropes(keys, keys.number("rope_theta", 1e6), keys.number("rope_local_base_freq", 1e4), a);
  return a;
}

// The layers without a window have larger heads. Newer files say so for each layer.
void read_gemma4_heads(JsonKeys& keys, Architecture& a) {
  const bool values_are_keys = keys.flag("attention_k_eq_v", false);
  const int64_t head_size = keys.size("global_head_dim", 512, 4096);
  const int64_t kv_heads = keys.size("num_global_key_value_heads", a.kv_heads);
  for (LayerKind& kind : a.layer_kinds) {
    const bool is_global = kind.window == 0 && !keys.has("per_layer_config");
    kind.head_size = is_global ? head_size : a.head_size;
    kind.kv_heads = is_global && values_are_keys ? kv_heads : a.kv_heads;
    kind.values_are_keys = values_are_keys && kind.window == 0;
  }
  JsonKeys by_layer = keys.section("per_layer_config");
  for (const std::string& name : by_layer.unread()) {
    int64_t layer = -1;
    std::from_chars(name.data(), name.data() + name.size(), layer);
    if (layer < 0 || layer >= a.layers) by_layer.refuse(name, "is no layer's number; remove it");
    JsonKeys own = by_layer.section(name);
    a.layer_kinds[layer].head_size = own.size("head_dim", a.head_size, 4096);
    a.layer_kinds[layer].kv_heads = own.size("num_key_value_heads", a.kv_heads);
    own.refuse_unread();
  }
  for (const LayerKind& kind : a.layer_kinds)
    require_multiple(keys, "num_global_key_value_heads", kind.kv_heads, "num_attention_heads",
                     a.heads);
}

// One for each kind of layer, all of which must then have heads of one shape.
void read_gemma4_ropes(JsonKeys& keys, Architecture& a) {
  const Json usual = {
      {"sliding_attention", {{"rope_theta", 1e4}}},
      {"full_attention",
       {{"rope_type", "proportional"}, {"partial_rotary_factor", 0.25}, {"rope_theta", 1e6}}}};
  JsonKeys both = keys.value("rope_parameters").is_null() ? JsonKeys(usual, "the family's RoPE")
                                                          : keys.section("rope_parameters");
  std::map<bool, const LayerKind*> firsts;
  for (LayerKind& kind : a.layer_kinds) {
    const auto [entry, is_first] = firsts.try_emplace(kind.window > 0, &kind);
    const LayerKind& first = *entry->second;
    if (kind.head_size != first.head_size || kind.kv_heads != first.kv_heads)
      keys.refuse("per_layer_config", "give all layers of one type the same heads");
    kind.rope = is_first ? a.ropes.size() : first.rope;
    if (!is_first) continue;
    add_rope(read_rope(keys, both.section(kind.window > 0 ? "sliding_attention" : "full_attention"),
                       {kind.head_size, a.max_positions}),
             a);
  }
}

// The last layers attend to the keys of the last earlier layer of their type.
void read_shared_keys(JsonKeys& keys, Architecture& a) {
  const int64_t first = a.layers - read_count(keys, "num_kv_shared_layers", 0);
  const bool are_wider = keys.flag("use_double_wide_mlp", false);
  std::map<int64_t, int64_t> last_by_window;
  for (int64_t i = 0; i < a.layers; ++i) {
    LayerKind& kind = a.layer_kinds[i];
    if (i < first) {
      last_by_window[kind.window] = i;
      continue;
    }
    if (!last_by_window.contains(kind.window))
      keys.refuse("num_kv_shared_layers", "leaves a type of layer without keys; lower it");
    kind.keys_from = last_by_window[kind.window];
    if (are_wider) kind.mlp_size = 2 * a.mlp_size;
    for (const char* module : {"k_proj", "v_proj", "k_norm"})
      a.stored.unused.push_back(a.names.layer_prefix(i) + "self_attn." + module);
  }
}

void read_gemma4_experts(JsonKeys& keys, Architecture& a) {
  keys.skip({"num_experts", "top_k_experts", "moe_intermediate_size", "expert_intermediate_size"});
  if (!keys.flag("enable_moe_block", false)) return;
  for (const char* key : {"num_experts", "top_k_experts", "moe_intermediate_size"}) {
    if (!keys.is_set(key)) keys.refuse(key, "is missing, but enable_moe_block needs it; add it");
  }
  refuse_switch(keys, "use_double_wide_mlp", "shared experts of two sizes");
  read_experts(keys, {0, keys.size("top_k_experts", 0), 1}, a);
  a.expert_style = ExpertStyle::kGemma;
  a.shared_expert_size = a.mlp_size;
  a.names.router = "router.proj";
  a.names.experts = "experts";
  a.names.shared_expert = "mlp";
  a.stored.expert_parts.clear();
}

Architecture read_gemma4(JsonKeys& keys) {
  Architecture a = read_gemma_kind(keys, {262144, 131072, 2304, 9216, 30, 8, 4, 256});
  add_branch_norms(true, true, a);
  add_head_norms(a);
  a.norm_adds_one = false;
  a.norms_values = a.scales_layers = true;
  a.attention_scale = 1;
  a.activation = read_activation(keys, "hidden_activation", "gelu_pytorch_tanh");
  a.logit_soft_cap = read_cap(keys, "final_logit_softcapping", 0);
  // With `vision`, only an image's tokens see later ones.
  if (keys.value("use_bidirectional_attention") != "vision")
    refuse_switch(keys, "use_bidirectional_attention", "attention to later tokens");
  place_windows(
      keys, read_window(keys, 512), [](int64_t layer) { return (layer + 1) % 6 != 0; }, a);
  a.layer_kinds.back().window = 0;  // Whatever the file says, as in transformers.
  read_gemma4_heads(keys, a);
  read_gemma4_ropes(keys, a);
  read_shared_keys(keys, a);
  read_gemma4_experts(keys, a);
  a.layer_input_size = read_count(keys, "hidden_size_per_layer_input", 256);
  if (keys.size("vocab_size_per_layer_input", 262144) != a.vocab_size && a.layer_input_size > 0)
    keys.refuse("vocab_size_per_layer_input", "differs from vocab_size; make them equal");
  return a;
}

}  // namespace

std::vector<Family> gemma_families() {
  return {
      {"gemma", "GemmaForCausalLM", read_gemma},
      {"gemma2", "Gemma2ForCausalLM", read_gemma2},
      {"gemma3_text", "Gemma3ForCausalLM", read_gemma3},
      {"gemma4_text", "Gemma4ForCausalLM", read_gemma4},
  };
}

}  // namespace hone::model
