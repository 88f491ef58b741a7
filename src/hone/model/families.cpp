#include "hone/model/families.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "hone/model/rope.h"

namespace hone::model {
namespace {

using kernels::Activation;

constexpr int64_t kMostLayers = 4096;

Activation read_activation(JsonKeys& keys, const std::string& key, const std::string& fallback) {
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

Architecture read_llama(JsonKeys& keys) {
  Architecture a;
  a.names = {.body = "model.",
             .tokens = "embed_tokens",
             .final_norm = "norm",
             .layer = "layers",
             .attention_norm = "input_layernorm",
             .attention_out = "self_attn.o_proj",
             .mlp_norm = "post_attention_layernorm",
             .mlp_out = "mlp.down_proj",
             .attention_in = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
             .mlp_in = {"mlp.gate_proj", "mlp.up_proj"}};
  a.vocab_size = keys.size("vocab_size", 32000);
  a.max_positions = keys.size("max_position_embeddings", 2048);
  a.hidden_size = keys.size("hidden_size", 4096);
  a.mlp_size = keys.size("intermediate_size", 11008);
  a.layers = keys.size("num_hidden_layers", 32, kMostLayers);
  a.heads = keys.size("num_attention_heads", 32, 4096);
  a.kv_heads = keys.size("num_key_value_heads", a.heads);
  require_multiple(keys, "num_attention_heads", a.heads, "hidden_size", a.hidden_size);
  require_multiple(keys, "num_key_value_heads", a.kv_heads, "num_attention_heads", a.heads);
  a.head_size = keys.size("head_dim", a.hidden_size / a.heads, 4096);
  const Json& padding = keys.value("pad_token_id");
  if (padding.is_number_integer()) {
    a.padding_id = padding.get<int64_t>() + (padding < 0 ? a.vocab_size : 0);
  }
  a.norm_eps = keys.number("rms_norm_eps", 1e-6);
  a.activation = read_activation(keys, "hidden_act", "silu");
  a.rope_frequencies = read_rope(keys, a.head_size, a.max_positions);
  a.attention_scale = 1 / std::sqrt(a.head_size);
  a.attention_bias = keys.flag("attention_bias", false);
  a.mlp_bias = keys.flag("mlp_bias", false);
  a.tied_head = keys.flag("tie_word_embeddings", false);
  a.stated_dropout = keys.number("attention_dropout", 0);
  keys.skip({"pretraining_tp", "is_llama_config"});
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
  a.norm = kernels::NormKind::kLayer;
  a.norm_eps = keys.number("layer_norm_epsilon", 1e-5);
  a.activation = read_activation(keys, "activation_function", "gelu_new");
  a.attention_scale = keys.flag("scale_attn_weights", true) ? 1 / std::sqrt(a.head_size) : 1;
  a.attention_scale_falls_by_layer = keys.flag("scale_attn_by_inverse_layer_idx", false);
  a.attention_bias = a.mlp_bias = a.transposed_weights = a.scales_residual_init = true;
  a.tied_head = keys.flag("tie_word_embeddings", true);
  a.stated_dropout = std::max(
      {keys.number("resid_pdrop", 0), keys.number("embd_pdrop", 0), keys.number("attn_pdrop", 0)});
  if (keys.flag("add_cross_attention", false)) {
    keys.refuse("add_cross_attention", "cross-attention is not supported; use a plain decoder");
  }
  keys.skip({"n_ctx", "reorder_and_upcast_attn", "summary_activation", "summary_first_dropout",
             "summary_proj_to_labels", "summary_type", "summary_use_proj"});
  return a;
}

}  // namespace

std::span<const Family> families() {
  static constexpr std::array kFamilies = {Family{"llama", "LlamaForCausalLM", read_llama},
                                           Family{"gpt2", "GPT2LMHeadModel", read_gpt2}};
  return kFamilies;
}

}  // namespace hone::model
