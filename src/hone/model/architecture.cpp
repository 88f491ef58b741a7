#include "hone/model/architecture.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "hone/base/error.h"
#include "hone/model/families.h"

namespace hone::model {
namespace {

const Family& find_family(JsonKeys& keys) {
  const std::string type = keys.text("model_type", "");
  const auto family = std::ranges::find(families(), type, &Family::model_type);
  if (family != families().end()) return *family;
  keys.refuse(
      "model_type",
      fmt::format("{}; use a model of one of these types: {}",
                  type.empty() ? "missing" : fmt::format("`{}` is not supported", type),
                  fmt::join(families() | std::views::transform(&Family::model_type), ", ")));
}

// Each changes the mathematics in some family. Where this one does not read it, transformers passes
// over it, and the model may be another than its author meant.
std::optional<std::string> find_foreign_switch(JsonKeys keys) {
  static const std::set<std::string> switches = {"alibi",
                                                 "attention_bias",
                                                 "attention_chunk_size",
                                                 "attention_multiplier",
                                                 "attn_logit_softcapping",
                                                 "clip_qkv",
                                                 "embedding_multiplier",
                                                 "final_logit_softcapping",
                                                 "layer_types",
                                                 "lm_head_bias",
                                                 "logit_scale",
                                                 "logits_scaling",
                                                 "mlp_bias",
                                                 "no_rope_layers",
                                                 "num_experts",
                                                 "num_local_experts",
                                                 "parallel_attn",
                                                 "qk_layernorm",
                                                 "query_pre_attn_scalar",
                                                 "residual_multiplier",
                                                 "rope_local_base_freq",
                                                 "sliding_window",
                                                 "use_parallel_residual",
                                                 "use_qk_norm"};
  for (const std::string& key : keys.unread()) {
    if (switches.contains(key) && keys.is_set(key)) return key;
  }
  return std::nullopt;
}

// Gemma 3 from 4B up sees images too. Its text part is a whole model.
Json text_part(const Json& config, const std::string& origin) {
  if (config.value("model_type", Json()) != "gemma3") return config;
  Json text = config.value("text_config", Json::object());
  if (!text.is_object()) throw InputError("{}: text_config: use a map", origin);
  text["model_type"] = "gemma3_text";
  for (const char* key : {"eos_token_id", "quantization_config", "dtype", "torch_dtype"}) {
    if (config.contains(key)) text[key] = config[key];
  }
  return text;
}

}  // namespace

Architecture read_architecture(const Json& config, const std::string& origin, UnknownKeys unknown) {
  const Json text = text_part(config, origin);
  JsonKeys keys(text, origin);
  const Family& family = find_family(keys);
  if (!keys.value("quantization_config").is_null()) {
    keys.refuse("quantization_config",
                "weights that are stored quantised are not supported; name the plain model and "
                "set model.quantize");
  }
  Architecture architecture = family.read(keys);
  architecture.model_type = family.model_type;
  architecture.init_deviation = keys.number("initializer_range", 0.02);
  keys.skip({"architectures", "bos_token_id", "eos_token_id", "pad_token_id", "dtype",
             "torch_dtype", "transformers_version", "use_cache", "_name_or_path"});
  for (const char* key : {"use_bidirectional_attention", "per_layer_config"}) {
    if (keys.is_set(key)) keys.refuse(key, "is not supported; use a model without it");
  }
  architecture.foreign_switch = find_foreign_switch(keys);
  if (unknown == UnknownKeys::kRefuse) keys.refuse_unread();
  keys.skip({"auto_map", "cache_implementation", "id2label", "label2id", "task_specific_params",
             "transformers.js_config"});
  architecture.unread_keys = keys.unread();
  std::erase_if(architecture.unread_keys,
                [&](const auto& key) { return key.starts_with('_') || !keys.is_set(key); });

  const Json corrections = std::exchange(architecture.config, text);
  if (corrections.is_object()) architecture.config.update(corrections);
  architecture.config["architectures"] = Json::array({family.class_name});
  return architecture;
}

}  // namespace hone::model
