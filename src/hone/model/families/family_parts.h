#pragma once

#include <fmt/format.h>

#include <map>

#include "hone/model/architecture.h"

// What the readers of several families share.
namespace hone::model {

inline constexpr int64_t kMostLayers = 4096;

inline ops::Activation read_activation(JsonKeys& keys, const std::string& key,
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

inline void require_multiple(const JsonKeys& keys, const std::string& key, int64_t divisor,
                             std::string_view of, int64_t whole) {
  if (whole % divisor == 0) return;
  keys.refuse(key,
              fmt::format("{} does not divide {} ({}); change one of them", divisor, of, whole));
}

inline ModuleNames llama_names() {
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

inline void add_head_norms(Architecture& a) {
  a.names.query_norm = "self_attn.q_norm";
  a.names.key_norm = "self_attn.k_norm";
}

// Norms of what a branch adds, under Gemma 2's names.
inline void add_branch_norms(bool after_attention, bool after_mlp, Architecture& a) {
  if (after_attention || after_mlp) a.names.mlp_norm = "pre_feedforward_layernorm";
  if (after_attention) a.names.attention_out_norm = "post_attention_layernorm";
  if (after_mlp) a.names.mlp_out_norm = "post_feedforward_layernorm";
}

}  // namespace hone::model
