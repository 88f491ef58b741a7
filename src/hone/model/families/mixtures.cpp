// Mixtures of experts in which every layer attends.

#include <cmath>

#include "hone/model/families/family_parts.h"

namespace hone::model {

namespace {

Architecture read_granite_moe(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {32000, 2048, 4096, 11008, 32, 32, 0, 0});
  read_attention_bias(keys, a);
  read_granite_scales(keys, a);
  read_experts(keys, {8, 2, 0}, a);
  a.expert_style = ExpertStyle::kGranite;
  a.names.router = "block_sparse_moe.router";
  a.names.experts = "block_sparse_moe.experts";
  a.stored = {.renames = {{".router.weight", ".router.layer.weight"},
                          {".experts.gate_up_proj", ".input_linear.weight"},
                          {".experts.down_proj", ".output_linear.weight"}}};
  return a;
}

Architecture read_mixtral(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {32000, 131072, 4096, 14336, 32, 32, 8, 0, 1e-5}, 1e6);
  a.layer_kinds.assign(a.layers, {read_window(keys, 0), 0});
  read_experts(keys, {8, 2, 0}, a);
  a.stored = {{{".mlp.", ".block_sparse_moe."}}, {"w1", "w3", "w2"}};
  refuse_switch(keys, "router_jitter_noise", "noise on the experts' inputs");
  return a;
}

Architecture read_olmoe(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {50304, 4096, 2048, 2048, 16, 16, 0, 0, 1e-5, false, 1});
  read_attention_bias(keys, a);
  add_head_norms(a);
  a.norms_span_heads = true;
  read_experts(keys, {64, 8, 0, 0.01}, a);
  a.routing.normalizes = keys.flag("norm_topk_prob", false);
  return a;
}

int64_t read_qwen_window(JsonKeys& keys) {
  const int64_t stated = read_count(keys, "sliding_window", keys.has("sliding_window") ? 0 : 4096);
  return keys.flag("use_sliding_window", false) ? stated : 0;
}

Architecture read_qwen2_moe(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {151936, 32768, 2048, 5632, 24, 16, 16, 0});
  a.attention_bias = keys.flag("qkv_bias", true);
  const int64_t window = read_qwen_window(keys);
  const int64_t end = read_count(keys, "max_window_layers", 28);
  place_windows(
      keys, window, [&](int64_t layer) { return window > 0 && layer % 2 == 0 && layer < end; }, a);
  read_qwen_experts(keys, {60, 4, 1408}, 5632, a);
  a.routing.normalizes = keys.flag("norm_topk_prob", false);
  return a;
}

Architecture read_qwen3_moe(JsonKeys& keys) {
  Architecture a = read_llama_kind(keys, {151936, 32768, 2048, 6144, 24, 32, 4, 0});
  read_attention_bias(keys, a);
  add_head_norms(a);
  a.layer_kinds.assign(a.layers, {read_qwen_window(keys), 0});
  read_qwen_experts(keys, {128, 8, 768}, 0, a);
  a.routing.normalizes = keys.flag("norm_topk_prob", false);
  keys.skip({"max_window_layers"});
  return a;
}

Architecture read_gpt_oss(JsonKeys& keys) {
  Architecture a = read_sizes(keys, {201088, 131072, 2880, 2880, 36, 64, 8, 64, 1e-5});
  a.attention_bias = a.attention_out_bias = keys.flag("attention_bias", true);
  a.names.sinks = "self_attn.sinks";
  const Json yarn = {{"type", "yarn"},
                     {"factor", 32},
                     {"truncate", false},
                     {"original_max_position_embeddings", 4096}};
  add_rope(read_rope_or(keys, yarn, {a.head_size, a.max_positions, 150000}), a);
  place_windows(keys, read_window(keys, 128), [](int64_t layer) { return layer % 2 == 0; }, a);
  read_experts(keys, {128, 4, 0}, a);
  a.expert_style = ExpertStyle::kGptOss;
  a.names.router = "mlp.router";
  a.stored = {};
  if (keys.number("swiglu_limit", 7) != 7)
    keys.refuse("swiglu_limit", "transformers always clamps at 7; use that");
  keys.skip({"hidden_act", "experts_per_token", "initial_context_length"});
  return a;
}

// What DeepSeek and GLM-4 MoE have beside their routed experts.
struct DeepSeekDefaults {
  ExpertDefaults experts;
  int64_t shared_experts, dense_layers;
  Routing routing;
};

void read_groups(JsonKeys& keys, Architecture& a) {
  Routing& routing = a.routing;
  routing.groups = keys.size("n_group", routing.groups);
  routing.chosen_groups = keys.size("topk_group", routing.chosen_groups, routing.groups);
  require_multiple(keys, "n_group", routing.groups, "n_routed_experts", a.experts);
  const int64_t size = a.experts / routing.groups;
  if (routing.chosen_groups > routing.groups ||
      routing.chosen_groups * size < a.experts_per_token || (routing.is_sigmoid && size < 2))
    keys.refuse("topk_group", "does not fit n_group and num_experts_per_tok; change one of them");
}

void read_deepseek_experts(JsonKeys& keys, const DeepSeekDefaults& defaults, Architecture& a) {
  read_experts(keys, defaults.experts, a);
  a.shared_expert_size = a.expert_size * keys.size("n_shared_experts", defaults.shared_experts, 64);
  a.names.shared_expert = "mlp.shared_experts";
  const int64_t dense = read_count(keys, "first_k_dense_replace", defaults.dense_layers);
  for (int64_t i = 0; i < a.layers; ++i) a.layer_kinds[i].has_experts = i >= dense;
  if (keys.size("moe_layer_freq", 1) != 1) keys.refuse("moe_layer_freq", "only 1 is supported");

  a.routing = defaults.routing;
  a.routing.normalizes = keys.flag("norm_topk_prob", a.routing.normalizes);
  a.routing.scale = keys.number("routed_scaling_factor", a.routing.scale);
  const std::string scoring = a.routing.is_sigmoid ? "sigmoid" : "softmax";
  if (keys.text("scoring_func", scoring) != scoring)
    keys.refuse("scoring_func", "this family has only " + scoring);
  // The layer after the last predicts a second token, which only speculative decoding uses.
  if (read_count(keys, "num_nextn_predict_layers", read_count(keys, "num_mtp_layers", 1)) > 0)
    a.stored.unused.push_back(a.names.layer_prefix(a.layers));
  keys.skip({"n_group", "topk_group", "topk_method", "aux_loss_alpha", "seq_aux", "ep_size"});
}

Architecture read_glm4_moe(JsonKeys& keys) {
  Architecture a =
      read_llama_kind(keys, {151552, 131072, 4096, 10944, 46, 96, 8, 0, 1e-5}, 1e4, 0.5);
  a.attention_bias = keys.flag("attention_bias", false);
  if (keys.flag("use_qk_norm", false)) add_head_norms(a);
  read_deepseek_experts(keys, {{128, 8, 1408}, 1, 1, {.is_sigmoid = true}}, a);
  read_groups(keys, a);
  return a;
}

Architecture read_latent_kind(JsonKeys& keys, const Defaults& defaults) {
  Architecture a = read_sizes(keys, defaults);
  a.activation = read_activation(keys, "hidden_act", "silu");
  read_attention_bias(keys, a);
  if (a.kv_heads != a.heads)
    keys.refuse("num_key_value_heads",
                "latent attention has a key for each head; make the two equal");
  a.latent = {keys.size("q_lora_rank", keys.has("q_lora_rank") ? 0 : 1536),
              keys.size("kv_lora_rank", 512), keys.size("qk_rope_head_dim", 64, 2048),
              keys.size("v_head_dim", 128)};
  a.head_size = keys.size("qk_nope_head_dim", 128, 2048) + a.latent.turned;
  if (a.latent.value_size > a.head_size)
    keys.refuse("v_head_dim", "values wider than the keys are not supported; lower it");
  add_rope(read_rope(keys, {a.latent.turned, a.max_positions}), a);
  a.ropes[0].head_size = a.head_size;
  a.attention_scale = std::pow(a.ropes[0].sharpening, 2) / std::sqrt(a.head_size);
  for (LayerKind& kind : a.layer_kinds) kind.mixer = Mixer::kLatentAttention;
  keys.skip({"qk_head_dim"});
  return a;
}

Architecture read_deepseek_v2(JsonKeys& keys) {
  Architecture a = read_latent_kind(keys, {102400, 2048, 4096, 11008, 32, 32, 0, 64});
  a.mlp_bias = keys.flag("mlp_bias", false);
  a.rotates_neighbours = true;
  read_deepseek_experts(keys, {{64, 0, 1407}, 2, 0, {.normalizes = false}}, a);
  refuse_switch(keys, "norm_topk_prob",
                "a rule on which DeepSeek's code and transformers disagree");
  const std::string method = keys.text("topk_method", "greedy");
  if (method == "group_limited_greedy") {
    read_groups(keys, a);
  } else if (method != "greedy") {
    keys.refuse("topk_method", "use greedy or group_limited_greedy");
  }
  return a;
}

Architecture read_deepseek_v3(JsonKeys& keys) {
  Architecture a = read_latent_kind(keys, {129280, 4096, 7168, 18432, 61, 128, 128, 64});
  a.rotates_neighbours = keys.flag("rope_interleave", true);
  read_deepseek_experts(keys, {{256, 8, 2048}, 1, 3, {true, true, 2.5, 8, 4}}, a);
  read_groups(keys, a);
  a.config["model_type"] = "deepseek_v3";  // transformers knows Kimi K2 by no other.
  return a;
}

}  // namespace

std::vector<Family> mixture_families() {
  return {
      {"deepseek_v2", "DeepseekV2ForCausalLM", read_deepseek_v2, "deepseek"},
      {"deepseek_v3", "DeepseekV3ForCausalLM", read_deepseek_v3, "deepseek"},
      {"glm4_moe", "Glm4MoeForCausalLM", read_glm4_moe},
      {"gpt_oss", "GptOssForCausalLM", read_gpt_oss},
      {"granitemoe", "GraniteMoeForCausalLM", read_granite_moe},
      {"kimi_k2", "DeepseekV3ForCausalLM", read_deepseek_v3, "deepseek"},
      {"mixtral", "MixtralForCausalLM", read_mixtral},
      {"olmoe", "OlmoeForCausalLM", read_olmoe},
      {"qwen2_moe", "Qwen2MoeForCausalLM", read_qwen2_moe},
      {"qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe},
  };
}

}  // namespace hone::model
