#include "hone/model/families/families.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "hone/model/families/family_parts.h"
#include "hone/model/families/own_family.h"
#include "hone/model/rope.h"

namespace hone::model {
namespace {

// transformers' defaults for a family of Llama's kind. 0 follows from the other sizes.
struct Defaults {
  int64_t vocab_size, max_positions, hidden_size, mlp_size, layers, heads, kv_heads, head_size;
  double norm_eps = 1e-6;
  bool tied_head = false;
  std::optional<int64_t> padding_id;
};

// For a key whose null turns something off, while its absence takes the default.
int64_t read_window(JsonKeys& keys, int64_t fallback) {
  return keys.size("sliding_window", keys.has("sliding_window") ? 0 : fallback);
}

double read_cap(JsonKeys& keys, const std::string& key, double fallback) {
  return keys.number(key, keys.has(key) ? 0 : fallback);
}

double read_rate(JsonKeys& keys, const std::string& key, double fallback) {
  const double rate = keys.number(key, fallback);
  if (rate >= 1) keys.refuse(key, "would drop every value; use a rate below 1");
  return rate;
}

void read_padding(JsonKeys& keys, std::optional<int64_t> fallback, Architecture& a) {
  const Json& stated = keys.value("pad_token_id");
  if (stated.is_number_integer()) {
    a.padding_id = stated.get<int64_t>() + (stated < 0 ? a.vocab_size : 0);
  } else if (!keys.has("pad_token_id") && fallback) {
    a.padding_id = *fallback;
    if (*fallback >= a.vocab_size) a.config["pad_token_id"] = nullptr;
  }
}

Architecture read_sizes(JsonKeys& keys, const Defaults& defaults) {
  Architecture a;
  a.names = llama_names();
  a.vocab_size = keys.size("vocab_size", defaults.vocab_size);
  a.max_positions = keys.size("max_position_embeddings", defaults.max_positions);
  a.hidden_size = keys.size("hidden_size", defaults.hidden_size);
  a.mlp_size = keys.size("intermediate_size", defaults.mlp_size);
  a.layers = keys.size("num_hidden_layers", defaults.layers, kMostLayers);
  a.heads = keys.size("num_attention_heads", defaults.heads, 4096);
  const bool ungrouped = keys.has("num_key_value_heads") || defaults.kv_heads == 0;
  a.kv_heads = keys.size("num_key_value_heads", ungrouped ? a.heads : defaults.kv_heads);
  a.head_size = keys.size("head_dim", defaults.head_size, 4096);
  if (a.head_size == 0) {
    require_multiple(keys, "num_attention_heads", a.heads, "hidden_size", a.hidden_size);
    a.head_size = a.hidden_size / a.heads;
  }
  require_multiple(keys, "num_key_value_heads", a.kv_heads, "num_attention_heads", a.heads);
  read_padding(keys, defaults.padding_id, a);
  a.norm_eps = keys.number("rms_norm_eps", defaults.norm_eps);
  a.attention_scale = 1 / std::sqrt(a.head_size);
  a.tied_head = keys.flag("tie_word_embeddings", defaults.tied_head);
  a.dropout.attention = read_rate(keys, "attention_dropout", 0);
  a.layer_kinds.assign(a.layers, {.rope = 0});
  keys.skip({"pretraining_tp"});
  return a;
}

void add_rope(Rope rope, Architecture& a) {
  // Qwen's instructions for YaRN leave max_position_embeddings as it was.
  if (rope.type == "yarn") {
    const double stretched = std::min(rope.trained_positions * rope.factor, 0x1p24);
    a.max_positions = std::max(a.max_positions, static_cast<int64_t>(stretched));
  }
  a.ropes.push_back(std::move(rope));
}

Architecture read_llama_kind(JsonKeys& keys, const Defaults& defaults, double theta = 10000) {
  Architecture a = read_sizes(keys, defaults);
  a.activation = read_activation(keys, "hidden_act", "silu");
  add_rope(read_rope(keys, {a.head_size, a.max_positions, theta}), a);
  return a;
}

void read_attention_bias(JsonKeys& keys, Architecture& a) {
  a.attention_bias = a.attention_out_bias = keys.flag("attention_bias", false);
}

// `layer_types` says which layers have the window. Older files leave that to the family's rule.
void place_windows(JsonKeys& keys, int64_t window, const std::function<bool(int64_t)>& slides,
                   Architecture& a) {
  const Json& types = keys.value("layer_types");
  if (!types.is_null() && (!types.is_array() || std::ssize(types) != a.layers)) {
    keys.refuse("layer_types",
                fmt::format("use a list with an entry for each of {} layers", a.layers));
  }
  for (int64_t i = 0; i < a.layers; ++i) {
    if (types.is_null() ? !slides(i) : types[i] == "full_attention") continue;
    if (!types.is_null() && types[i] != "sliding_attention") {
      keys.refuse("layer_types",
                  fmt::format("{} is not supported; use full_attention or sliding_attention",
                              dump_json(types[i])));
    }
    if (window == 0) keys.refuse("sliding_window", "is off, but some layers slide; give its size");
    a.layer_kinds[i].window = window;
  }
}

Architecture read_llama(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {32000, 2048, 4096, 11008, 32, 32, 0, 0});
  require_multiple(keys, "num_attention_heads", a.heads, "hidden_size", a.hidden_size);
  read_attention_bias(keys, a);
  a.mlp_bias = keys.flag("mlp_bias", false);
  keys.skip({"is_llama_config"});
  return a;
}

// With `layer_types`, transformers loads it as a Ministral, which needs the size of a head stated.
Architecture read_mistral(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {32000, 131072, 4096, 14336, 32, 32, 8, 0});
  const int64_t window = read_window(keys, 4096);
  place_windows(keys, window, [&](int64_t /*layer*/) { return window > 0; }, a);
  if (keys.has("layer_types")) a.config["head_dim"] = a.head_size;
  return a;
}

Architecture read_qwen(JsonKeys& keys, int64_t head_size) {
  Architecture a = read_llama_kind(keys, {151936, 32768, 4096, 22016, 32, 32, 32, head_size});
  const int64_t stated = read_window(keys, 4096);
  const int64_t window = keys.flag("use_sliding_window", false) ? stated : 0;
  const double first = keys.number("max_window_layers", 28);
  place_windows(keys, window, [&](int64_t layer) { return window > 0 && layer >= first; }, a);
  return a;
}

Architecture read_qwen2(JsonKeys& keys) {
  Architecture a = read_qwen(keys, 0);
  a.attention_bias = true;
  if (keys.has("attention_bias") && !keys.flag("attention_bias", true)) {
    keys.refuse("attention_bias", "Qwen2's queries, keys and values have one; remove the key");
  }
  return a;
}

Architecture read_qwen3(JsonKeys& keys) {
  Architecture a = read_qwen(keys, 128);
  read_attention_bias(keys, a);
  add_head_norms(a);
  return a;
}

Architecture read_smollm3(JsonKeys& keys) {
  Architecture a =
      read_llama_kind(keys, {128256, 32768, 2048, 11008, 36, 16, 4, 0, 1e-6, true, 128004}, 2e6);
  read_attention_bias(keys, a);
  a.mlp_bias = keys.flag("mlp_bias", false);
  const int64_t interval = keys.size("no_rope_layer_interval", 4);
  // Despite its name, the list has a 1 for each layer that rotates.
  const std::vector<double> rotates = keys.value("no_rope_layers").is_null()
                                          ? std::vector<double>()
                                          : keys.numbers("no_rope_layers", a.layers);
  for (int64_t i = 0; i < a.layers; ++i) {
    if (rotates.empty() ? (i + 1) % interval == 0 : rotates[i] == 0) a.layer_kinds[i].rope.reset();
  }
  const int64_t window = read_window(keys, 0);
  const bool slides = keys.flag("use_sliding_window", false) && window > 0;
  place_windows(
      keys, window, [&](int64_t layer) { return slides && !a.layer_kinds[layer].rope; }, a);
  keys.skip({"max_window_layers"});
  return a;
}

Architecture read_phi3(JsonKeys& keys) {
  Architecture a = read_sizes(keys, {32064, 4096, 3072, 8192, 32, 32, 0, 0, 1e-5, false, 32000});
  a.names.attention_in = {"self_attn.qkv_proj"};
  a.names.mlp_in = {"mlp.gate_up_proj"};
  a.activation = read_activation(keys, "hidden_act", "silu");
  add_rope(
      read_rope(keys, {.head_size = a.head_size, .max_positions = a.max_positions, .is_phi = true}),
      a);
  a.layer_kinds.assign(a.layers, {read_window(keys, 0), 0});
  a.dropout.residual = read_rate(keys, "resid_pdrop", 0);
  keys.skip({"embd_pdrop"});  // transformers has the key and does not apply it.
  return a;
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
  JsonKeys both = keys.section("rope_parameters");
  const JsonKeys far = both.section("full_attention");
  const JsonKeys near = both.section("sliding_attention");
  both.refuse_unread();
  add_rope(read_rope(keys, keys.value("rope_scaling").empty() ? far : keys.section("rope_scaling"),
                     {a.head_size, a.max_positions, keys.number("rope_theta", 1e6)}),
           a);
  add_rope(read_rope(keys, near,
                     {a.head_size, a.max_positions, keys.number("rope_local_base_freq", 1e4)}),
           a);
  for (LayerKind& kind : a.layer_kinds) kind.rope = kind.window > 0 ? 1 : 0;
  return a;
}

Architecture read_gpt2(JsonKeys& keys) {
  Architecture a;
  a.names = {.body = "transformer.",
             .tokens = "wte",
             .positions = "wpe",
             .final_norm = "ln_f",
             .layer = "h",
             .attention_norm = "ln_1",
             .attention_out = "attn.c_proj",
             .mlp_norm = "ln_2",
             .mlp_out = "mlp.c_proj",
             .attention_in = {"attn.c_attn"},
             .mlp_in = {"mlp.c_fc"}};
  // transformers takes each size under its Llama name too.
  a.vocab_size = keys.size("vocab_size", 50257);
  a.max_positions = keys.size("max_position_embeddings", keys.size("n_positions", 1024));
  a.hidden_size = keys.size("hidden_size", keys.size("n_embd", 768));
  a.mlp_size = keys.size("n_inner", 4 * a.hidden_size);
  a.layers = keys.size("num_hidden_layers", keys.size("n_layer", 12, kMostLayers), kMostLayers);
  a.heads = a.kv_heads = keys.size("num_attention_heads", keys.size("n_head", 12));
  require_multiple(keys, "n_head", a.heads, "n_embd", a.hidden_size);
  a.head_size = a.hidden_size / a.heads;
  a.norm = ops::NormKind::kLayer;
  a.norm_eps = keys.number("layer_norm_epsilon", 1e-5);
  a.activation = read_activation(keys, "activation_function", "gelu_new");
  a.attention_scale = keys.flag("scale_attn_weights", true) ? 1 / std::sqrt(a.head_size) : 1;
  a.attention_scale_falls_by_layer = keys.flag("scale_attn_by_inverse_layer_idx", false);
  a.attention_bias = a.attention_out_bias = a.mlp_bias = true;
  a.transposed_weights = a.scales_residual_init = true;
  a.gated_mlp = false;
  a.layer_kinds.resize(a.layers);
  a.tied_head = keys.flag("tie_word_embeddings", true);
  a.dropout = {read_rate(keys, "embd_pdrop", 0.1), read_rate(keys, "resid_pdrop", 0.1),
               read_rate(keys, "attn_pdrop", 0.1)};
  if (keys.flag("add_cross_attention", false)) {
    keys.refuse("add_cross_attention", "cross-attention is not supported; use a plain decoder");
  }
  keys.skip({"n_ctx", "reorder_and_upcast_attn", "summary_activation", "summary_first_dropout",
             "summary_proj_to_labels", "summary_type", "summary_use_proj"});
  return a;
}

Architecture read_granite(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {32000, 2048, 4096, 11008, 32, 32, 0, 0});
  read_attention_bias(keys, a);
  a.embedding_scale = keys.number("embedding_multiplier", 1);
  a.residual_scale = keys.number("residual_multiplier", 1);
  a.attention_scale = keys.number("attention_multiplier", 1);
  const double divisor = keys.number("logits_scaling", 1);
  if (divisor == 0) keys.refuse("logits_scaling", "divides the logits; use a number above 0");
  a.logit_scale = 1 / divisor;
  return a;
}

Architecture read_dense_granite(JsonKeys& keys) {
  Architecture a = read_granite(keys);
  a.mlp_bias = keys.flag("mlp_bias", false);
  return a;
}

Architecture read_granite_moe(JsonKeys& keys) {
  constexpr int64_t kMostExperts = 1024;
  Architecture a = read_granite(keys);
  a.experts = keys.size("num_local_experts", 8, kMostExperts);
  a.experts_per_token = keys.size("num_experts_per_tok", 2);
  if (a.experts_per_token > a.experts)
    keys.refuse("num_experts_per_tok", "is more than num_local_experts; lower it");
  a.balance_weight = keys.number("router_aux_loss_coef", 0.001);
  a.balances_by_default = keys.flag("output_router_logits", false);
  ModuleNames& names = a.names;
  names.mlp_in = {"gate_up_proj"};
  names.mlp_out = "down_proj";
  names.router = "block_sparse_moe.router";
  names.experts = "block_sparse_moe.experts";
  names.stored_router = "block_sparse_moe.router.layer.weight";
  names.stored_experts_in = "block_sparse_moe.input_linear.weight";
  names.stored_experts_out = "block_sparse_moe.output_linear.weight";
  return a;
}

}  // namespace

std::span<const Family> families() {
  static constexpr std::array kFamilies = {
      Family{"llama", "LlamaForCausalLM", read_llama},
      Family{"gpt2", "GPT2LMHeadModel", read_gpt2},
      Family{"gemma", "GemmaForCausalLM", read_gemma},
      Family{"gemma2", "Gemma2ForCausalLM", read_gemma2},
      Family{"gemma3_text", "Gemma3ForCausalLM", read_gemma3},
      Family{"granite", "GraniteForCausalLM", read_dense_granite},
      Family{"granitemoe", "GraniteMoeForCausalLM", read_granite_moe},
      Family{"mistral", "MistralForCausalLM", read_mistral},
      Family{"phi3", "Phi3ForCausalLM", read_phi3},
      Family{"qwen2", "Qwen2ForCausalLM", read_qwen2},
      Family{"qwen3", "Qwen3ForCausalLM", read_qwen3},
      Family{"smollm3", "SmolLM3ForCausalLM", read_smollm3},
      Family{kOwnFamily, "HoneForCausalLM", read_own_family},
  };
  return kFamilies;
}

}  // namespace hone::model
