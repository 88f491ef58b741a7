#include "hone/model/families/equivalents.h"

#include <algorithm>
#include <array>

#include "hone/base/error.h"

namespace hone::model {
namespace {

Json joined(Json base, const Json& more) {
  base.update(more);
  return base;
}

Json or_null(double value) { return value > 0 ? Json(value) : Json(); }

const char* name_of(ops::Activation activation) {
  if (activation == ops::Activation::kGeluTanh) return "gelu_pytorch_tanh";
  if (activation == ops::Activation::kGelu) return "gelu";
  return activation == ops::Activation::kRelu ? "relu" : "silu";
}

// What all families call by the same names.
Json common_keys(const Architecture& a) {
  Json keys = {{"vocab_size", a.vocab_size}, {"tie_word_embeddings", a.tied_head}};
  for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"})
    keys[key] = a.config.value(key, Json());
  return keys;
}

Json rope_keys(const Architecture& a) {
  Json keys = Json::object();
  if (a.ropes.empty()) return keys;
  keys["rope_theta"] = a.ropes[0].theta;
  for (const char* key : {"rope_scaling", "rope_parameters", "partial_rotary_factor"}) {
    if (a.config.contains(key)) keys[key] = a.config[key];
  }
  return keys;
}

Json size_keys(const Architecture& a) {
  return joined(common_keys(a), {{"hidden_size", a.hidden_size},
                                 {"num_hidden_layers", a.layers},
                                 {"num_attention_heads", a.heads},
                                 {"max_position_embeddings", a.max_positions}});
}

Json widest_window(const Architecture& a) {
  const int64_t window = std::ranges::max(a.layer_kinds, {}, &LayerKind::window).window;
  return window > 0 ? Json(window) : Json();
}

Json llama_keys(const Architecture& a) {
  return joined(joined(size_keys(a), rope_keys(a)), {{"intermediate_size", a.mlp_size},
                                                     {"num_key_value_heads", a.kv_heads},
                                                     {"head_dim", a.head_size},
                                                     {"hidden_act", name_of(a.activation)}});
}

std::vector<Json> with_rms_norms(const Architecture& a) {
  const Json llama = joined(llama_keys(a), {{"rms_norm_eps", a.norm_eps}});
  const Json biased = joined(llama, {{"attention_bias", a.attention_bias || a.attention_out_bias}});
  const Json window = {{"sliding_window", widest_window(a)}};
  Json by_layer = window;
  for (const LayerKind& kind : a.layer_kinds)
    by_layer["layer_types"].push_back(kind.window > 0 ? "sliding_attention" : "full_attention");
  const Json qwen = joined(by_layer, {{"use_sliding_window", !widest_window(a).is_null()}});
  Json gemma =
      joined(joined(biased, by_layer), {{"hidden_activation", name_of(a.activation)},
                                        {"query_pre_attn_scalar", a.head_size},
                                        {"attn_logit_softcapping", or_null(a.attention_soft_cap)},
                                        {"final_logit_softcapping", or_null(a.logit_soft_cap)}});
  gemma.erase("hidden_act");
  if (gemma["sliding_window"].is_null()) gemma["sliding_window"] = a.max_positions;
  const Json experts = joined(window, {{"num_experts_per_tok", a.experts_per_token}});
  return {joined(biased, {{"model_type", "gemma"}, {"hidden_act", "gelu_pytorch_tanh"}}),
          joined(biased, {{"model_type", "llama"}, {"mlp_bias", a.mlp_bias}}),
          joined(joined(llama, window), {{"model_type", "mistral"}}),
          joined(joined(llama, qwen), {{"model_type", "qwen2"}}),
          joined(joined(biased, qwen), {{"model_type", "qwen3"}}),
          joined(gemma, {{"model_type", "gemma2"}}),
          joined(gemma, {{"model_type", "gemma3_text"},
                         {"rope_local_base_freq", a.ropes.empty() ? 0 : a.ropes.back().theta}}),
          joined(joined(llama, experts), {{"model_type", "mixtral"},
                                          {"num_local_experts", a.experts},
                                          {"intermediate_size", a.expert_size}}),
          joined(joined(biased, experts), {{"model_type", "qwen3_moe"},
                                           {"num_experts", a.experts},
                                           {"moe_intermediate_size", a.expert_size},
                                           {"norm_topk_prob", a.routing.normalizes},
                                           {"use_sliding_window", !widest_window(a).is_null()}})};
}

std::vector<Json> with_layer_norms(const Architecture& a) {
  const bool has_bias = a.attention_bias || a.attention_out_bias || a.mlp_bias;
  const int64_t turned = a.ropes.empty() ? 0 : 2 * std::ssize(a.ropes[0].frequencies);
  const Json eps = {{"layer_norm_epsilon", a.norm_eps}};
  const Json gpt =
      joined(joined(common_keys(a), eps), {{"n_embd", a.hidden_size},
                                           {"n_layer", a.layers},
                                           {"n_head", a.heads},
                                           {"n_positions", a.max_positions},
                                           {"n_inner", a.mlp_size},
                                           {"activation_function", name_of(a.activation)},
                                           {"embd_pdrop", 0.0},
                                           {"resid_pdrop", 0.0},
                                           {"attn_pdrop", 0.0}});
  const Json sized = joined(size_keys(a), rope_keys(a));
  return {joined(gpt, {{"model_type", "gpt2"}}),
          joined(gpt, {{"model_type", "gptj"}, {"rotary_dim", turned}}),
          joined(joined(common_keys(a), eps), {{"model_type", "bloom"},
                                               {"hidden_size", a.hidden_size},
                                               {"n_layer", a.layers},
                                               {"n_head", a.heads},
                                               {"seq_length", a.max_positions}}),
          joined(joined(sized, eps), {{"model_type", "falcon"},
                                      {"new_decoder_architecture", true},
                                      {"num_kv_heads", a.kv_heads},
                                      {"num_ln_in_parallel_attn", a.names.mlp_norm.empty() ? 1 : 2},
                                      {"ffn_hidden_size", a.mlp_size},
                                      {"activation", name_of(a.activation)},
                                      {"bias", has_bias}}),
          joined(llama_keys(a), {{"model_type", "starcoder2"},
                                 {"norm_epsilon", a.norm_eps},
                                 {"sliding_window", widest_window(a)},
                                 {"use_bias", has_bias}}),
          joined(sized, {{"model_type", "gpt_neox"},
                         {"intermediate_size", a.mlp_size},
                         {"hidden_act", name_of(a.activation)},
                         {"layer_norm_eps", a.norm_eps},
                         {"rotary_emb_base", a.ropes.empty() ? 0 : a.ropes[0].theta},
                         {"rotary_pct", static_cast<double>(turned) / a.head_size},
                         {"use_parallel_residual", a.is_parallel}})};
}

// All that no change of the weights makes up for.
auto structure_of(const Architecture& a) {
  const ModuleNames& names = a.names;
  std::vector<std::tuple<int64_t, std::vector<float>, std::vector<float>, double>> layers;
  for (const LayerKind& kind : a.layer_kinds) {
    const Rope rope = kind.rope ? a.ropes[*kind.rope] : Rope();
    layers.emplace_back(kind.window, rope.frequencies, rope.long_frequencies, rope.amplitude);
  }
  const std::array modules = {names.positions.empty(),  names.embedding_norm.empty(),
                              names.query_norm.empty(), names.attention_out_norm.empty(),
                              names.mlp_norm.empty(),   names.mlp_out_norm.empty(),
                              names.query_scale.empty()};
  return std::tuple(layers, modules, a.head_size, a.experts > 0 ? a.expert_size : a.mlp_size,
                    a.norm, a.activation, a.gated_mlp, a.is_parallel, a.has_alibi,
                    a.sinusoidal_positions, a.attention_soft_cap, a.logit_soft_cap, a.experts,
                    a.shared_expert_size, a.routing.normalizes, a.routing.spare);
}

// How many kinds of bias the other adds, or nothing if it lacks one.
std::optional<int> added_biases(const Architecture& own, const Architecture& other) {
  int added = 0;
  for (const auto bias : {&Architecture::attention_bias, &Architecture::attention_out_bias,
                          &Architecture::mlp_bias, &Architecture::head_bias}) {
    if (own.*bias && !(other.*bias)) return std::nullopt;
    if (own.*bias != other.*bias) ++added;
  }
  return added;
}

}  // namespace

std::optional<Architecture> find_equivalent(const Architecture& own) {
  std::vector<Architecture> found;
  for (const Json& config :
       own.norm == ops::NormKind::kRms ? with_rms_norms(own) : with_layer_norms(own)) {
    try {
      Architecture other = read_architecture(config, "", UnknownKeys::kAllow);
      if (structure_of(other) == structure_of(own) && added_biases(own, other))
        found.push_back(std::move(other));
    } catch (const InputError&) {
      continue;  // That family cannot have these sizes or this RoPE.
    }
  }
  if (found.empty()) return std::nullopt;
  return std::ranges::min(found, {}, [&](const auto& other) { return added_biases(own, other); });
}

}  // namespace hone::model
