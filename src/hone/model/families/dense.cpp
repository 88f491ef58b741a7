// Llama, and the families that differ from it by a few switches.

#include "hone/model/families/family_parts.h"

namespace hone::model {

namespace {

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
  if (keys.has("layer_types") || keys.text("model_type", "") == "ministral")
    a.config["head_dim"] = a.head_size;
  return a;
}

Architecture read_ministral3(JsonKeys& keys) {
  Architecture a = read_sizes(keys, {131072, 262144, 4096, 14336, 34, 32, 8, 128, 1e-5, false, 11});
  a.activation = read_activation(keys, "hidden_act", "silu");
  const Json yarn = {{"type", "yarn"},
                     {"rope_theta", 1e6},
                     {"factor", 16},
                     {"original_max_position_embeddings", 16384},
                     {"mscale", 1},
                     {"mscale_all_dim", 1},
                     {"llama_4_scaling_beta", 0.1}};
  add_rope(read_rope_or(
               keys, yarn,
               {.head_size = a.head_size, .max_positions = a.max_positions, .grows_queries = true}),
           a);
  a.layer_kinds.assign(a.layers, {read_window(keys, 0), 0});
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
  add_rope(read_rope(keys, {.head_size = a.head_size,
                            .max_positions = a.max_positions,
                            .turned = 1,
                            .is_phi = true}),
           a);
  a.layer_kinds.assign(a.layers, {read_window(keys, 0), 0});
  a.dropout.residual = read_rate(keys, "resid_pdrop", 0);
  keys.skip({"embd_pdrop"});  // transformers has the key and does not apply it.
  return a;
}

Architecture read_granite(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {32000, 2048, 4096, 11008, 32, 32, 0, 0});
  read_attention_bias(keys, a);
  read_granite_scales(keys, a);
  a.mlp_bias = keys.flag("mlp_bias", false);
  return a;
}

// Norms after each branch and none before, and norms of the queries and keys.
void norm_as_olmo(Architecture& a) {
  add_branch_norms(true, true, a);
  a.names.attention_norm = a.names.mlp_norm = "";
  add_head_norms(a);
}

Architecture read_olmo_kind(JsonKeys& keys) {
  Architecture a = read_sizes(keys, {50304, 2048, 4096, 11008, 32, 32, 0, 0, 1e-5, false, 1});
  a.activation = read_activation(keys, "hidden_act", "silu");
  read_attention_bias(keys, a);
  norm_as_olmo(a);
  a.norms_span_heads = true;
  return a;
}

Architecture read_olmo2(JsonKeys& keys) {
  Architecture a = read_olmo_kind(keys);
  add_rope(read_rope(keys, {a.head_size, a.max_positions}), a);
  return a;
}

Architecture read_olmo3(JsonKeys& keys) {
  constexpr double kTheta = 5e5;
  Architecture a = read_olmo_kind(keys);
  place_windows(
      keys, read_window(keys, 4096), [](int64_t layer) { return (layer + 1) % 4 != 0; }, a);
  if (keys.number("rope_theta", kTheta) != kTheta) {
    keys.refuse("rope_theta",
                "versions of transformers disagree on whether it holds in the sliding layers; "
                "state it for each kind of layer in rope_parameters");
  }
  read_two_ropes(keys, kTheta, kTheta, a);
  return a;
}

// With windows, the other layers know no positions.
void turn_only_in_windows(Architecture& a) {
  for (LayerKind& kind : a.layer_kinds) {
    if (kind.window == 0) kind.rope.reset();
  }
}

Architecture read_exaone4(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {102400, 2048, 4096, 16384, 32, 32, 32, 0, 1e-5});
  norm_as_olmo(a);
  const int64_t window = read_window(keys, 4096);
  const auto slides = [&](int64_t layer) {
    return window > 0 && (layer + 1) % keys.size("sliding_window_pattern", 4) != 0;
  };
  place_windows(keys, window, slides, a);
  keys.skip({"sliding_window_pattern"});
  if (window > 0) turn_only_in_windows(a);
  return a;
}

Architecture read_glm(JsonKeys& keys) {
  Architecture a = read_llama_kind(
      keys, {151552, 131072, 4096, 13696, 40, 32, 2, 128, 1.5625e-7, false, 151329}, 1e4, 0.5);
  a.names.mlp_in = {"mlp.gate_up_proj"};
  a.attention_bias = keys.flag("attention_bias", true);
  a.rotates_neighbours = true;
  return a;
}

Architecture read_glm4(JsonKeys& keys) {
  Architecture a = read_glm(keys);
  a.names.attention_out_norm = "post_self_attn_layernorm";
  a.names.mlp_out_norm = "post_mlp_layernorm";
  return a;
}

Architecture read_cohere_kind(JsonKeys& keys, double theta) {
  Architecture a =
      read_llama_kind(keys, {256000, 8192, 8192, 22528, 40, 64, 0, 0, 0, true, 0}, theta);
  read_layer_norm(keys, "layer_norm_eps", a);
  read_attention_bias(keys, a);
  a.norm_bias = false;
  a.names.mlp_norm = "";
  a.is_parallel = a.rotates_neighbours = true;
  a.logit_scale = keys.number("logit_scale", 0.0625);
  refuse_switch(keys, "use_qk_norm", "a norm with its own weights for each head");
  return a;
}

Architecture read_cohere(JsonKeys& keys) { return read_cohere_kind(keys, 5e5); }

Architecture read_cohere2(JsonKeys& keys) {
  Architecture a = read_cohere_kind(keys, 1e4);
  const int64_t period = keys.size("sliding_window_pattern", 4);
  place_windows(
      keys, read_window(keys, 4096), [&](int64_t layer) { return (layer + 1) % period != 0; }, a);
  turn_only_in_windows(a);
  return a;
}

}  // namespace

std::vector<Family> dense_families() {
  return {
      {"cohere", "CohereForCausalLM", read_cohere},
      {"cohere2", "Cohere2ForCausalLM", read_cohere2},
      {"exaone4", "Exaone4ForCausalLM", read_exaone4},
      {"glm", "GlmForCausalLM", read_glm},
      {"glm4", "Glm4ForCausalLM", read_glm4},
      {"granite", "GraniteForCausalLM", read_granite},
      {"llama", "LlamaForCausalLM", read_llama},
      {"ministral", "MinistralForCausalLM", read_mistral},
      {"ministral3", "Ministral3ForCausalLM", read_ministral3},
      {"mistral", "MistralForCausalLM", read_mistral},
      {"olmo2", "Olmo2ForCausalLM", read_olmo2},
      {"olmo3", "Olmo3ForCausalLM", read_olmo3},
      {"phi3", "Phi3ForCausalLM", read_phi3},
      {"qwen2", "Qwen2ForCausalLM", read_qwen2},
      {"qwen3", "Qwen3ForCausalLM", read_qwen3},
      {"smollm3", "SmolLM3ForCausalLM", read_smollm3},
  };
}

}  // namespace hone::model
