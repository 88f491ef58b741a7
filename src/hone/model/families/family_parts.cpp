#include "hone/model/families/family_parts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "hone/config/keys.h"

namespace hone::model {

namespace {

void read_padding(JsonKeys& keys, std::optional<int64_t> fallback, Architecture& a) {
  const Json& stated = keys.value("pad_token_id");
  if (stated.is_number_integer()) {
    a.padding_id = stated.get<int64_t>() + (stated < 0 ? a.vocab_size : 0);
  } else if (!keys.has("pad_token_id") && fallback) {
    a.padding_id = *fallback;
    if (*fallback >= a.vocab_size) a.config["pad_token_id"] = nullptr;
  }
}

Initializer read_initializer(JsonKeys keys) {
  const Initializer initializer{
      static_cast<Initializer::Distribution>(
          read_choice(keys, "distribution", {"normal", "truncated_normal", "uniform"})),
      keys.number("std", 0.02),
      static_cast<Initializer::Divisor>(read_choice(keys, "per", {"one", "fan_in", "fan_avg"})),
      keys.number("cut", 2)};
  if (initializer.cut < 0.5) keys.refuse("cut", "use at least 0.5");
  keys.refuse_unread();
  return initializer;
}

}  // namespace

size_t read_choice(JsonKeys& keys, const std::string& key, const std::vector<std::string>& words) {
  const std::string word = keys.text(key, words[0]);
  const auto found = std::ranges::find(words, word);
  if (found != words.end()) return found - words.begin();
  keys.refuse(key, fmt::format("`{}` is not supported; use {}", word, config::either(words)));
}

void read_initializers(JsonKeys keys, Architecture& a) {
  for (const auto& [name, matrix] : {std::pair{"embedding", Matrix::kEmbedding},
                                     {"query", Matrix::kQuery},
                                     {"key_value", Matrix::kKeyValue},
                                     {"attention_out", Matrix::kAttentionOut},
                                     {"mlp_in", Matrix::kMlpIn},
                                     {"mlp_out", Matrix::kMlpOut},
                                     {"head", Matrix::kHead}}) {
    const char* stated = keys.value(name).is_null() ? "default" : name;
    if (!keys.value(stated).is_null())
      a.initializers[matrix] = read_initializer(keys.section(stated));
  }
  if (!keys.value("router").is_null())
    a.initializers[Matrix::kRouter] = read_initializer(keys.section("router"));
  keys.skip({"default"});
  keys.refuse_unread();
}

ops::Activation read_activation(JsonKeys& keys, const std::string& key,
                                const std::string& fallback) {
  using ops::Activation;
  static const std::map<std::string, Activation> known = {
      {"silu", Activation::kSilu},          {"swish", Activation::kSilu},
      {"gelu", Activation::kGelu},          {"gelu_new", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh}, {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"relu", Activation::kRelu}};
  const std::string name = keys.text(key, fallback);
  const auto entry = known.find(name);
  if (entry == known.end()) {
    keys.refuse(key, fmt::format("`{}` is not supported; use silu, gelu, gelu_new or relu", name));
  }
  return entry->second;
}

void require_multiple(const JsonKeys& keys, const std::string& key, int64_t divisor,
                      std::string_view of, int64_t whole) {
  if (whole % divisor == 0) return;
  keys.refuse(key,
              fmt::format("{} does not divide {} ({}); change one of them", divisor, of, whole));
}

ModuleNames llama_names() {
  return {.body = "model.",
          .tokens = "embed_tokens",
          .final_norm = "norm",
          .layer = "layers",
          .attention_norm = "input_layernorm",
          .attention_out = "self_attn.o_proj",
          .mlp_norm = "post_attention_layernorm",
          .mlp_out = "mlp.down_proj",
          .attention_in = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
          .mlp_in = {"mlp.gate_proj", "mlp.up_proj"}};
}

void add_head_norms(Architecture& a) {
  a.names.query_norm = "self_attn.q_norm";
  a.names.key_norm = "self_attn.k_norm";
}

void add_branch_norms(bool after_attention, bool after_mlp, Architecture& a) {
  if (after_attention || after_mlp) a.names.mlp_norm = "pre_feedforward_layernorm";
  if (after_attention) a.names.attention_out_norm = "post_attention_layernorm";
  if (after_mlp) a.names.mlp_out_norm = "post_feedforward_layernorm";
}

int64_t read_window(JsonKeys& keys, int64_t fallback) {
  return keys.size("sliding_window", keys.has("sliding_window") ? 0 : fallback);
}

double read_rate(JsonKeys& keys, const std::string& key, double fallback) {
  const double rate = keys.number(key, fallback);
  if (rate >= 1) keys.refuse(key, "would drop every value; use a rate below 1");
  return rate;
}

int64_t read_count(JsonKeys& keys, const std::string& key, int64_t fallback) {
  return keys.value(key) == 0 ? 0 : keys.size(key, fallback);
}

std::optional<std::vector<bool>> read_layer_list(JsonKeys& keys, const std::string& key,
                                                 int64_t layers) {
  const Json& list = keys.value(key);
  if (list.is_null()) return std::nullopt;
  std::vector<bool> is_listed(layers);
  for (const Json& layer : list) {
    if (!list.is_array() || !layer.is_number_integer() || layer < 0)
      keys.refuse(key, "use a list of layers' numbers, which start at 0");
    if (layer < layers) is_listed[layer.get<size_t>()] = true;
  }
  return is_listed;
}

std::vector<bool> read_layer_types(JsonKeys& keys, int64_t layers, const std::string& other,
                                   const std::function<bool(int64_t)>& rule) {
  const Json& types = keys.value("layer_types");
  if (!types.is_null() && (!types.is_array() || std::ssize(types) != layers)) {
    keys.refuse("layer_types",
                fmt::format("use a list with an entry for each of {} layers", layers));
  }
  std::vector<bool> is_other;
  for (int64_t i = 0; i < layers; ++i) {
    if (!types.is_null() && types[i] != other && types[i] != "full_attention") {
      keys.refuse("layer_types", fmt::format("{} is not supported; use full_attention or {}",
                                             dump_json(types[i]), other));
    }
    is_other.push_back(types.is_null() ? rule(i) : types[i] == other);
  }
  return is_other;
}

void refuse_switch(JsonKeys& keys, const std::string& key, std::string_view block) {
  if (!keys.is_set(key) || keys.value(key) == 0) return;
  keys.refuse(key, fmt::format("needs {}, which is not supported; use a model without it", block));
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

Architecture read_llama_kind(JsonKeys& keys, const Defaults& defaults, double theta,
                             double turned) {
  Architecture a = read_sizes(keys, defaults);
  a.activation = read_activation(keys, "hidden_act", "silu");
  add_rope(read_rope(keys, {a.head_size, a.max_positions, theta, turned}), a);
  return a;
}

void read_attention_bias(JsonKeys& keys, Architecture& a) {
  a.attention_bias = a.attention_out_bias = keys.flag("attention_bias", false);
}

void read_granite_scales(JsonKeys& keys, Architecture& a) {
  a.embedding_scale = keys.number("embedding_multiplier", 1);
  a.residual_scale = keys.number("residual_multiplier", 1);
  a.attention_scale = keys.number("attention_multiplier", 1);
  const double divisor = keys.number("logits_scaling", 1);
  if (divisor == 0) keys.refuse("logits_scaling", "divides the logits; use a number above 0");
  a.logit_scale = 1 / divisor;
}

void read_layer_norm(JsonKeys& keys, const std::string& eps_key, Architecture& a) {
  a.norm = ops::NormKind::kLayer;
  a.norm_eps = keys.number(eps_key, 1e-5);
}

void read_two_ropes(JsonKeys& keys, double far_theta, double near_theta, Architecture& a) {
  JsonKeys both = keys.section("rope_parameters");
  const JsonKeys far = both.section("full_attention");
  const JsonKeys near = both.section("sliding_attention");
  both.refuse_unread();
  add_rope(read_rope(keys, keys.value("rope_scaling").empty() ? far : keys.section("rope_scaling"),
                     {a.head_size, a.max_positions, far_theta}),
           a);
  add_rope(read_rope(keys, near, {a.head_size, a.max_positions, near_theta}), a);
  for (LayerKind& kind : a.layer_kinds) kind.rope = kind.window > 0 ? 1 : 0;
}

Rope read_rope_or(JsonKeys& keys, const Json& parameters, const RopeDefaults& defaults) {
  if (!keys.value("rope_scaling").empty() || !keys.value("rope_parameters").empty())
    return read_rope(keys, defaults);
  RopeDefaults stated = defaults;
  stated.theta = keys.number("rope_theta", defaults.theta);
  return read_rope(keys, JsonKeys(parameters, "the family's RoPE"), stated);
}

void place_windows(JsonKeys& keys, int64_t window, const std::function<bool(int64_t)>& slides,
                   Architecture& a) {
  const std::vector<bool> is_sliding =
      read_layer_types(keys, a.layers, "sliding_attention", slides);
  for (int64_t i = 0; i < a.layers; ++i) {
    if (!is_sliding[i]) continue;
    if (window == 0) keys.refuse("sliding_window", "is off, but some layers slide; give its size");
    a.layer_kinds[i].window = window;
  }
}

void read_experts(JsonKeys& keys, const ExpertDefaults& defaults, Architecture& a) {
  constexpr int64_t kMostExperts = 1024;
  a.experts = defaults.experts;
  // transformers takes several names for it.
  for (const char* key : {"n_routed_experts", "num_experts", "num_local_experts"})
    a.experts = keys.size(key, a.experts, kMostExperts);
  a.experts_per_token = keys.size("num_experts_per_tok", defaults.per_token);
  if (a.experts_per_token > a.experts || a.experts_per_token == 0) {
    keys.refuse("num_experts_per_tok",
                fmt::format("use a number from 1 to {}, which is all experts", a.experts));
  }
  a.expert_size =
      defaults.size > 0 ? keys.size("moe_intermediate_size", defaults.size) : a.mlp_size;
  a.balance_weight = keys.number("router_aux_loss_coef", defaults.balance_weight);
  a.balances_by_default = keys.flag("output_router_logits", false);
  a.names.router = "mlp.gate";
  a.names.experts = "mlp.experts";
  a.stored.expert_parts = {"gate_proj", "up_proj", "down_proj"};
  for (LayerKind& kind : a.layer_kinds) kind.has_experts = true;
}

void read_qwen_experts(JsonKeys& keys, const ExpertDefaults& defaults, int64_t shared_size,
                       Architecture& a) {
  read_experts(keys, defaults, a);
  const int64_t step = keys.size("decoder_sparse_step", 1);
  const auto is_dense = read_layer_list(keys, "mlp_only_layers", a.layers);
  for (int64_t i = 0; i < a.layers; ++i)
    a.layer_kinds[i].has_experts = (i + 1) % step == 0 && !(is_dense && (*is_dense)[i]);
  if (shared_size == 0) return;
  a.shared_expert_size = keys.size("shared_expert_intermediate_size", shared_size);
  a.names.shared_expert = "mlp.shared_expert";
  a.names.shared_gate = "mlp.shared_expert_gate";
}

}  // namespace hone::model
