// The blocks that have the mathematics of a family of transformers, so that it loads what they
// save.

#include <nlohmann/json.hpp>

#include <array>

#include "hone/base/strings.h"
#include "hone/dialects/maxtext/parts.h"

namespace hone::dialects::maxtext {

namespace {

struct BlockKeys {
  std::string_view blocks;  // Each of these has spaces between its words.
  std::string_view keys;
  bool others_read_them = false;  // In MaxText, so that hone must refuse them there.
};

constexpr std::string_view kWithExperts =
    "mixtral qwen3_moe deepseek gpt_oss qwen3_next qwen3_5 gemma4";
constexpr auto kBlockKeys = std::to_array<BlockKeys>({
    {kWithExperts, "num_experts", true},
    {kWithExperts,
     "num_experts_per_tok base_moe_mlp_dim load_balance_loss_weight shared_experts routed_bias "
     "routed_score_func routed_bias_update_rate capacity_factor use_random_routing "
     "moe_expert_input_dim first_num_hash_layers"},
    {"deepseek", "attention_type", true},
    {"deepseek",
     "first_num_dense_layers routed_scaling_factor n_routing_groups topk_routing_group q_lora_rank "
     "kv_lora_rank qk_nope_head_dim qk_rope_head_dim v_head_dim mscale"},
    {"deepseek gpt_oss olmo3",
     "max_position_embeddings original_max_position_embeddings rope_factor beta_fast beta_slow "
     "rope_interleave rope_truncate rope_attention_scaling"},
    {"gpt_oss", "attention_sink mlp_bias mlp_activations_limit", true},
    {"qwen3_next qwen3_5", "partial_rotary_factor use_mrope", true},
    {"qwen3_next qwen3_5",
     "inhomogeneous_layer_cycle_interval gdn_conv_kernel_dim gdn_key_head_dim gdn_value_head_dim "
     "gdn_num_key_heads gdn_num_value_heads use_qk_norm_in_gdn"},
    {"gemma4 gemma4_small",
     "global_head_dim global_num_kv_heads share_kv_projections global_rope_max_timescale", true},
    {"gemma4 gemma4_small", "global_rope_proportion local_rope_proportion v_norm_with_scale"},
    {"gemma4_small",
     "num_kv_shared_layers use_double_wide_mlp hidden_size_per_layer_input "
     "vocab_size_per_layer_input",
     true},
});

void require_flag(const Section& keys, const char* key, bool value) {
  if (keys.flag(key) != value)
    keys.refuse(key, fmt::format("in this block hone supports only {}", value));
}

void require_mlp(const Section& keys, const std::string& activation) {
  if (keys.texts("mlp_activations") != Names{activation, "linear"})
    keys.refuse("mlp_activations",
                fmt::format("in this block hone supports only [{}, linear]", activation));
}

Json plain_rope(double theta) { return {{"rope_type", "default"}, {"rope_theta", theta}}; }

Json yarn_or_plain_rope(const Section& keys) {
  Json rope = plain_rope(keys.number("rope_max_timescale", 1));
  if (keys.word("rope_type", {"default", "yarn"}) == "default") return rope;
  rope.update(
      {{"rope_type", "yarn"},
       {"factor", keys.number("rope_factor", 1)},
       {"original_max_position_embeddings", keys.integer("original_max_position_embeddings", 1)},
       {"beta_fast", keys.number("beta_fast")},
       {"beta_slow", keys.number("beta_slow")},
       {"truncate", keys.flag("rope_truncate")}});
  if (!keys.flag("rope_attention_scaling")) rope["attention_factor"] = 1.0;
  return rope;
}

// For a block that turns the two halves of each head.
Json rope_of_halves(const Section& keys) {
  Json rope = yarn_or_plain_rope(keys);
  if (rope["rope_type"] == "yarn") require_flag(keys, "rope_interleave", false);
  return rope;
}

void add_deepseek(const Section& keys, Json& a) {
  require_mlp(keys, "silu");
  keys.word("attention_type", {"mla"});
  keys.word("rope_type", {"yarn"});
  const bool is_v3 = keys.word("routed_score_func", {"softmax", "sigmoid"}) == "sigmoid";
  require_flag(keys, "routed_bias", is_v3);
  add_experts(keys, a);
  a["n_routed_experts"] = a["num_experts"];
  for (const char* key : {"num_experts", "head_dim"}) a.erase(key);
  a.update(
      {{"model_type", is_v3 ? "deepseek_v3" : "deepseek_v2"},
       {"first_k_dense_replace", keys.integer("first_num_dense_layers")},
       {"n_shared_experts", keys.integer("shared_experts", 1)},
       {"routed_scaling_factor", keys.number("routed_scaling_factor")},
       {"q_lora_rank", keys.is_usual("q_lora_rank") ? Json() : Json(keys.integer("q_lora_rank"))},
       {"rope_parameters", yarn_or_plain_rope(keys)}});
  for (const char* key : {"kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"})
    a[key] = keys.integer(key, 1);
  if (keys.integer("max_position_embeddings") > keys.integer("original_max_position_embeddings"))
    a["rope_parameters"]["mscale_all_dim"] = keys.number("mscale");
  if (!is_v3) {
    require_flag(keys, "rope_interleave", true);
    require_usual(keys, "n_routing_groups");
    return;
  }
  const bool has_groups = keys.integer("n_routing_groups", -1) > 0;
  a.update({{"rope_interleave", keys.flag("rope_interleave")},
            {"n_group", has_groups ? keys.integer("n_routing_groups") : 1},
            {"topk_group", has_groups ? keys.integer("topk_routing_group", 1) : 1}});
}

void add_gpt_oss(const Section& keys, Json& a) {
  for (const char* key : {"attention_sink", "mlp_bias", "routed_bias"})
    require_flag(keys, key, true);
  require_usual(keys, "routed_score_func");
  if (keys.number("mlp_activations_limit", -1) != 7)
    keys.refuse("mlp_activations_limit", "in this block hone supports only 7");
  add_experts(keys, a);
  a.update({{"model_type", "gpt_oss"},
            {"intermediate_size", a["moe_intermediate_size"]},
            {"num_local_experts", a["num_experts"]},
            {"attention_bias", keys.flag("attention_bias")},
            {"sliding_window", keys.integer("sliding_window_size", 1)},
            {"rope_parameters", rope_of_halves(keys)}});
  for (const char* key : {"moe_intermediate_size", "num_experts"}) a.erase(key);
}

void add_olmo3(const Section& keys, Json& a) {
  require_mlp(keys, "silu");
  require_flag(keys, "use_qk_norm", true);
  if (!keys.text("model_name").starts_with("olmo3"))
    keys.refuse("model_name",
                "MaxText gives this block OLMo's norms only by that name; name such a model");
  a.update(
      {{"model_type", "olmo3"},
       {"sliding_window", keys.integer("sliding_window_size", 1)},
       {"rope_parameters",
        {{"full_attention", rope_of_halves(keys)}, {"sliding_attention", rope_of_halves(keys)}}}});
}

void add_delta_net(const Section& keys, const std::string& block, Json& a) {
  require_mlp(keys, "silu");
  require_usual(keys, "rope_type use_qk_norm_in_gdn routed_bias routed_score_func");
  const bool has_experts = keys.integer("num_experts", 1) > 1 || block == "qwen3_next";
  const char* later = has_experts ? "qwen3_5_moe_text" : "qwen3_5_text";
  a.update({{"model_type", block == "qwen3_next" ? block : later},
            {"full_attention_interval", keys.integer("inhomogeneous_layer_cycle_interval", 1)},
            {"rope_parameters", plain_rope(keys.number("rope_max_timescale", 1))}});
  a["rope_parameters"]["partial_rotary_factor"] = keys.number("partial_rotary_factor");
  for (const std::string key :
       {"conv_kernel_dim", "key_head_dim", "value_head_dim", "num_key_heads", "num_value_heads"})
    a["linear_" + key] = keys.integer("gdn_" + key, 1);
  if (!has_experts) return;
  add_experts(keys, a);
  a["shared_expert_intermediate_size"] = a["moe_intermediate_size"];
}

void add_gemma4(const Section& keys, Json& a) {
  require_mlp(keys, "gelu");
  for (const char* key : {"use_post_attn_norm", "use_post_ffw_norm"}) require_flag(keys, key, true);
  require_flag(keys, "v_norm_with_scale", false);
  for (const char* key : {"logits_via_embedding", "normalize_embedding_logits"})
    require_flag(keys, key, true);
  keys.translation().note(
      "decoder_block: Gemma 4 is trained as in transformers, where each layer's scalar is fixed "
      "and the embedding has another scale; its losses will not follow MaxText's step by step");
  require_usual(
      keys, "rope_type local_rope_proportion attn_logits_soft_cap routed_bias routed_score_func");
  const auto stated = [&](const char* key, const char* fallback) {
    return keys.number(keys.number(key, -1) > 0 ? key : fallback, 1);
  };
  // The smallest model has a layer without a window in every five.
  const int64_t period = lowercase(keys.text("model_name")) == "gemma4-e2b" ? 5 : 6;
  const int64_t layers = a["num_hidden_layers"];
  if (layers % period != 0)
    keys.refuse("base_num_decoder_layers",
                fmt::format("in this block use a multiple of {}", period));
  for (int64_t i = 1; i <= layers; ++i)
    a["layer_types"].push_back(i % period == 0 ? "full_attention" : "sliding_attention");
  if (!keys.flag("share_kv_projections")) require_usual(keys, "global_num_kv_heads");
  a.update({{"model_type", "gemma4_text"},
            {"sliding_window", keys.integer("sliding_window_size", 1)},
            {"global_head_dim", static_cast<int64_t>(stated("global_head_dim", "head_dim"))},
            {"attention_k_eq_v", keys.flag("share_kv_projections")},
            {"num_kv_shared_layers", keys.integer("num_kv_shared_layers")},
            {"use_double_wide_mlp", keys.flag("use_double_wide_mlp")},
            {"hidden_size_per_layer_input", keys.integer("hidden_size_per_layer_input")}});
  if (keys.integer("global_num_kv_heads") > 0)
    a["num_global_key_value_heads"] = keys.integer("global_num_kv_heads");
  if (keys.integer("vocab_size_per_layer_input") > 0)
    a["vocab_size_per_layer_input"] = keys.integer("vocab_size_per_layer_input");
  if (!keys.is_usual("final_logits_soft_cap"))
    a["final_logit_softcapping"] = keys.number("final_logits_soft_cap");
  a["rope_parameters"] = {
      {"sliding_attention", plain_rope(stated("local_rope_max_timescale", "rope_max_timescale"))},
      {"full_attention",
       {{"rope_type", "proportional"},
        {"partial_rotary_factor", keys.number("global_rope_proportion")},
        {"rope_theta", stated("global_rope_max_timescale", "rope_max_timescale")}}}};
  if (keys.integer("num_experts", 1) == 1) return;
  add_experts(keys, a);
  a.update({{"enable_moe_block", true}, {"top_k_experts", a["num_experts_per_tok"]}});
  a.erase("num_experts_per_tok");
}

}  // namespace

void require_usual(const Section& keys, std::string_view all) {
  for (const std::string& key : split(all, " ")) {
    if (!keys.is_usual(key)) keys.refuse(key, "hone does not support it in this block; remove it");
  }
}

void settle_keys_of_blocks(const Section& keys, const std::string& block) {
  for (const auto& [blocks, names, others_read_them] : kBlockKeys) {
    if (std::ranges::count(split(blocks, " "), block) > 0) continue;
    for (const std::string& key : split(names, " ")) {
      if (others_read_them && !keys.is_usual(key))
        keys.refuse(key, fmt::format("hone supports it only in these blocks: {}", blocks));
      keys.list_idle(key, "only other blocks read it");
    }
  }
}

void add_experts(const Section& keys, Json& architecture) {
  require_usual(
      keys,
      "use_random_routing moe_expert_input_dim first_num_hash_layers routed_bias_update_rate");
  if (!keys.is_usual("capacity_factor"))
    keys.translation().note("capacity_factor: hone drops no token, whatever an expert's load");
  const int64_t size = keys.integer("base_moe_mlp_dim", -1);
  if (size > 0) require_usual(keys, "global_parameter_scale");
  architecture.update(
      {{"num_experts", keys.integer("num_experts", 2)},
       {"num_experts_per_tok", keys.integer("num_experts_per_tok", 1)},
       {"moe_intermediate_size", size > 0 ? Json(size) : architecture["intermediate_size"]}});
}

bool add_family(const Section& keys, const std::string& block, Json& architecture) {
  Json& a = architecture;
  if (block == "deepseek") {
    add_deepseek(keys, a);
  } else if (block == "gpt_oss") {
    add_gpt_oss(keys, a);
  } else if (block == "olmo3") {
    add_olmo3(keys, a);
  } else if (block == "qwen3_next" || block == "qwen3_5") {
    add_delta_net(keys, block, a);
  } else if (block.starts_with("gemma4")) {
    add_gemma4(keys, a);
  } else {
    return false;
  }
  require_usual(
      keys,
      "trainable_position_size rope_linear_scaling_factor adamw_mask trainable_parameters_mask");
  if (block != "gpt_oss") require_usual(keys, "attention_bias");
  if (!block.starts_with("gemma4"))
    require_usual(keys, "final_logits_soft_cap attn_logits_soft_cap local_rope_max_timescale");
  const bool is_tied = keys.flag("logits_via_embedding");
  if (is_tied && !block.starts_with("gemma4"))
    require_flag(keys, "normalize_embedding_logits", false);
  a.update({{"rms_norm_eps", keys.number("normalization_layer_epsilon")},
            {"tie_word_embeddings", is_tied},
            {"max_position_embeddings",
             std::max<int64_t>(keys.integer("max_target_length", 2) + 1, 1 << 20)},
            {"pad_token_id", nullptr}});
  return true;
}

}  // namespace hone::dialects::maxtext
