#include <nlohmann/json.hpp>

#include <bit>
#include <cmath>

#include "hone/base/strings.h"
#include "hone/dialects/maxtext/parts.h"
#include "hone/dialects/modules.h"

namespace hone::dialects::maxtext {
namespace {

// The deviation of a standard normal that is cut at 2, which JAX makes up for.
constexpr double kTruncatedDeviation = 0.87962566103423978;

// Each doubling of the parameters goes in turn to the heads and the MLP, the width, the layers.
void add_sizes(const Section& keys, const std::string& block, Json& a) {
  const auto scale = static_cast<uint64_t>(keys.integer("global_parameter_scale", 1));
  if (!std::has_single_bit(scale)) keys.refuse("global_parameter_scale", "use a power of two");
  const int doublings = std::countr_zero(scale);
  const auto scaled = [&](const char* key, int turn) {
    return keys.integer(key, 1) << (doublings + turn) / 3;
  };
  a["vocab_size"] = keys.integer("vocab_size", 1);
  a["hidden_size"] = scaled("base_emb_dim", 1);
  a["intermediate_size"] = scaled("base_mlp_dim", 2);
  a["num_hidden_layers"] = scaled("base_num_decoder_layers", 0) * (block == "gemma2" ? 2 : 1);
  a["num_attention_heads"] = scaled("base_num_query_heads", 2);
  a["num_key_value_heads"] =
      scaled(block == "gpt3" ? "base_num_query_heads" : "base_num_kv_heads", 2);
  a["head_dim"] = keys.integer("head_dim", 1);
}

void add_mlp(const Section& keys, Json& a) {
  const Names activations = keys.texts("mlp_activations");
  const bool is_gated = activations.size() == 2 && activations[1] == "linear";
  const std::string name = is_gated || activations.size() == 1 ? activations[0] : "";
  if (name != "silu" && name != "swish" && name != "gelu" && name != "relu") {
    keys.refuse("mlp_activations",
                "hone does not support these; use silu, gelu or relu, alone or before `linear`");
  }
  a["hidden_act"] = name == "gelu" ? "gelu_new" : name;
  if (!is_gated) a["gated_mlp"] = false;
}

void add_positions(const Section& keys, const std::string& block, Json& a) {
  if (block == "gpt3") {
    a["positions"] = "learned";
    a["max_position_embeddings"] = keys.integer("trainable_position_size", 1);
    return;
  }
  if (keys.integer("trainable_position_size", -1) > 0)
    keys.refuse("trainable_position_size", "hone supports it only in the block gpt3; set it to -1");
  a["max_position_embeddings"] = std::max<int64_t>(keys.integer("max_target_length", 2), 1 << 20);
  a["rope_theta"] = keys.number("rope_max_timescale", 1);
  if (lowercase(keys.text("model_name")).starts_with("llama3.1") ||
      keys.word("rope_type", {"default", "llama3.1"}) == "llama3.1") {
    a["rope_interleaved"] = true;
    if (!keys.flag("rope_use_scale")) return;
    a["rope_scaling"] = {{"rope_type", "llama3"},
                         {"factor", 8},
                         {"low_freq_factor", 1},
                         {"high_freq_factor", 4},
                         {"original_max_position_embeddings", 8192}};
    return;
  }
  if (!keys.is_usual("rope_linear_scaling_factor"))
    a["rope_scaling"] = {{"rope_type", "linear"},
                         {"factor", keys.number("rope_linear_scaling_factor")}};
  const double local = keys.number("local_rope_max_timescale", -1);
  if (block == "gemma3") {
    a["rope_local_base_freq"] = local > 0 ? Json(local) : a["rope_theta"];
  } else if (local > 0) {
    keys.refuse("local_rope_max_timescale",
                "hone supports it only in the block gemma3; set it to -1");
  }
}

void add_later_gemma(const Section& keys, const std::string& block, Json& a) {
  if (block != "gemma2" && block != "gemma3") {
    for (const char* key :
         {"sliding_window_size", "attn_logits_soft_cap", "use_post_attn_norm", "use_post_ffw_norm"})
      keys.list_idle(key, "only the blocks gemma2 and gemma3 read it");
    return;
  }
  a["sliding_window"] = keys.integer("sliding_window_size", 1);
  a["window_pattern"] = block == "gemma2" ? "LG" : "LLLLLG";
  a["norm_after_attention"] = keys.flag("use_post_attn_norm");
  a["norm_after_mlp"] = keys.flag("use_post_ffw_norm");
  if (!keys.is_usual("attn_logits_soft_cap"))
    a["attn_logit_softcapping"] = keys.number("attn_logits_soft_cap");
}

// Whether the block divides the scores; the others start with smaller queries instead.
bool add_attention(const Section& keys, const std::string& block, Json& a) {
  const bool is_qwen = block.starts_with("qwen");
  if (block == "gemma3" || (is_qwen && keys.flag("use_qk_norm"))) a["qk_norm"] = true;
  if (block == "qwen2") {
    a["attention_bias"] = keys.flag("attention_bias");
  } else {
    keys.list_idle("attention_bias", "only the block qwen2 reads it");
  }
  if (block == "gpt3") {
    a.update({{"norm", "layer"},
              {"norm_adds_one", true},
              {"attention_bias", true},
              {"attention_out_bias", true},
              {"mlp_bias", true}});
  }
  if (lowercase(keys.text("model_name")) == "gemma3-27b") {
    a["attention_scale_power"] = 0;
    a["attention_multiplier"] =
        std::sqrt(keys.number("base_num_query_heads") / keys.number("base_emb_dim"));
  }
  if (is_qwen || block == "gemma3" || block == "gpt3") return true;
  a["attention_scale_power"] = 0;
  return false;
}

void add_head(const Section& keys, Json& a) {
  if (!keys.flag("logits_via_embedding")) {
    keys.list_idle("final_logits_soft_cap", "only tied logits are capped");
    return;
  }
  a["tie_word_embeddings"] = true;
  if (keys.flag("normalize_embedding_logits")) a["logit_scale_power"] = 0.5;
  if (!keys.is_usual("final_logits_soft_cap"))
    a["final_logit_softcapping"] = keys.number("final_logits_soft_cap");
}

}  // namespace

Json architecture_of(const Section& keys) {
  const std::string block =
      keys.word("decoder_block", {"llama2", "mistral", "mixtral", "gemma", "gemma2", "gemma3",
                                  "gemma4", "gemma4_small", "qwen2", "qwen3", "qwen3_moe",
                                  "qwen3_next", "qwen3_5", "gpt3", "gpt_oss", "deepseek", "olmo3"});
  settle_keys_of_blocks(keys, block);
  Json a = {{"model_type", "hone"}};
  add_sizes(keys, block, a);
  const auto normal = [](double deviation) { return Json{{"std", deviation}, {"per", "fan_in"}}; };
  Json truncated = normal(1 / kTruncatedDeviation);
  truncated["distribution"] = "truncated_normal";
  Json init = {{"default", normal(1)},
               {"embedding", {{"std", 1}}},
               {"mlp_in", truncated},
               {"mlp_out", truncated},
               {"head", truncated}};
  if (!add_family(keys, block, a)) {
    a["norm_eps"] = keys.number("normalization_layer_epsilon");
    add_mlp(keys, a);
    add_positions(keys, block, a);
    add_later_gemma(keys, block, a);
    if (!add_attention(keys, block, a) && !keys.flag("use_qk_norm"))
      init["query"] = normal(1 / std::sqrt(keys.number("head_dim")));
    add_head(keys, a);
  }
  if (block == "mixtral" || block == "qwen3_moe") {
    require_usual(keys, "routed_bias routed_score_func adamw_mask trainable_parameters_mask");
    add_experts(keys, a);
  }
  // transformers multiplies this embedding by the root of the width, and MaxText stores it so.
  if (block.starts_with("gemma4")) init["embedding"] = normal(1);
  a["init"] = init;
  return a;
}

Names matching_parameters(const Section& keys, std::string_view key, const Json& architecture,
                          bool matches) {
  const auto has = [&](const char* name, bool usual = false) {
    return architecture.value(name, usual);
  };
  const std::string layer = "params/decoder/layers/";
  std::vector<ModuleName> all = {{"params/token_embedder/embedding", "embed_tokens"}};
  const auto add = [&](const std::string& foreign, const std::string& native, const char* weight,
                       bool has_bias) {
    all.push_back({foreign + "/" + weight, native + ".weight"});
    if (has_bias) all.push_back({foreign + "/bias", native + ".bias"});
  };
  const auto add_norm = [&](const std::string& foreign, const std::string& native) {
    add(foreign, native, "scale", architecture.contains("norm"));
  };
  if (architecture.contains("positions"))
    all.push_back({"params/decoder/position_embedder/embedding", "embed_positions"});
  if (!has("tie_word_embeddings")) add("params/decoder/logits_dense", "lm_head", "kernel", false);
  add_norm("params/decoder/decoder_norm", "model.norm");
  add_norm(layer + "pre_self_attention_layer_norm", "*_layernorm");
  for (const auto& [foreign, native] :
       {std::pair{"query", "q"}, {"key", "k"}, {"value", "v"}, {"out", "o"}}) {
    const std::string name = layer + "self_attention/" + foreign;
    add(name, fmt::format("{}_proj", native), "kernel",
        has(*native == 'o' ? "attention_out_bias" : "attention_bias"));
    if (has("qk_norm") && (*native == 'q' || *native == 'k'))
      add_norm(name + "_norm", fmt::format("{}_norm", native));
  }
  if (has("gated_mlp", true)) add(layer + "mlp/wi_0", "gate_proj", "kernel", false);
  add(layer + (has("gated_mlp", true) ? "mlp/wi_1" : "mlp/wi"), "up_proj", "kernel",
      has("mlp_bias"));
  add(layer + "mlp/wo", "down_proj", "kernel", has("mlp_bias"));
  const NameTest test = regex_test(keys, key, /*whole=*/false);
  return select_modules(all, 1, [&](const std::string& name) { return test(name) == matches; });
}

}  // namespace hone::dialects::maxtext
