#include "hone/model/architecture.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "hone/base/error.h"
#include "hone/model/families/families.h"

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

bool restates_windows(const Json& types, const Architecture& architecture) {
  Json own = Json::array();
  for (const LayerKind& kind : architecture.layer_kinds)
    own.push_back(kind.window > 0 ? "sliding_attention" : "full_attention");
  return types == own;
}

// Each changes the arithmetic in some family. Where this one does not read it, the model may be
// another than its author meant.
void refuse_foreign_switches(JsonKeys keys, const Architecture& architecture) {
  static const std::set<std::string> switches = {"alibi",
                                                 "attention_bias",
                                                 "attention_chunk_size",
                                                 "attention_out_bias",
                                                 "attn_logit_softcapping",
                                                 "clip_qkv",
                                                 "dim_model_base",
                                                 "final_logit_softcapping",
                                                 "is_encoder_decoder",
                                                 "layer_types",
                                                 "lm_head_bias",
                                                 "mlp_bias",
                                                 "multi_query",
                                                 "no_rope_layers",
                                                 "num_experts",
                                                 "num_kv_shared_layers",
                                                 "num_local_experts",
                                                 "parallel_attn",
                                                 "qk_layernorm",
                                                 "query_pre_attn_scalar",
                                                 "rope_interleaved",
                                                 "rope_local_base_freq",
                                                 "scale_depth",
                                                 "sliding_window",
                                                 "transformers_weights",
                                                 "use_parallel_residual",
                                                 "use_qk_norm",
                                                 "attention_multiplier"};
  static const std::set<std::string> factors = {
      "embedding_multiplier", "logit_scale", "logits_scaling", "residual_multiplier", "scale_emb"};
  for (const std::string& key : keys.unread()) {
    const Json& value = keys.value(key);
    if (!keys.is_set(key) || (key == "layer_types" && restates_windows(value, architecture)))
      continue;
    if ((switches.contains(key) && value != 0) || (factors.contains(key) && value != 1)) {
      keys.refuse(key, fmt::format("is not supported in a model of the type {}; remove the key if "
                                   "the model was trained without it",
                                   architecture.model_type));
    }
  }
  if (!keys.flag("is_causal", true))
    keys.refuse("is_causal", "attention to later tokens is not supported; use a causal model");
}

// Phi-3 and others name a copy of transformers' own module, from before that was released.
void refuse_own_code(JsonKeys keys, const Family& family) {
  const std::string code = keys.section("auto_map").text("AutoModelForCausalLM", "");
  const std::string usual = fmt::format("modeling_{}.{}", family.model_type, family.class_name);
  if (code.empty() || code == usual || code.ends_with("--" + usual)) return;
  keys.refuse("auto_map", fmt::format("the model has code of its own, {}, which hone cannot run; "
                                      "remove the key if that computes what {} does",
                                      code, family.class_name));
}

void read_quantization(JsonKeys& keys, Architecture& architecture) {
  if (keys.value("quantization_config").is_null()) return;
  JsonKeys stored = keys.section("quantization_config");
  if (stored.text("quant_method", "bitsandbytes") != "bitsandbytes" ||
      !stored.flag("load_in_4bit", false)) {
    keys.refuse("quantization_config",
                "of weights that are stored quantised, only bitsandbytes' 4 bits are supported; "
                "name the plain model and set model.quantize");
  }
  if (stored.text("bnb_4bit_quant_type", "fp4") != "nf4") return;
  architecture.spared_by_nf4.emplace();
  for (const Json& module : stored.value("llm_int8_skip_modules")) {
    if (module.is_string()) architecture.spared_by_nf4->push_back(module);
  }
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
  Architecture architecture = family.read(keys);
  read_quantization(keys, architecture);
  architecture.model_type = family.model_type;
  architecture.init_deviation = keys.number("initializer_range", 0.02);
  keys.skip({"architectures", "bos_token_id", "eos_token_id", "pad_token_id", "dtype",
             "torch_dtype", "transformers_version", "use_cache", "_name_or_path"});
  for (const char* key : {"use_bidirectional_attention", "per_layer_config"}) {
    if (keys.is_set(key)) keys.refuse(key, "is not supported; use a model without it");
  }
  if (unknown != UnknownKeys::kTrust) {
    refuse_foreign_switches(keys, architecture);
    refuse_own_code(JsonKeys(config, origin), family);
  }
  if (unknown == UnknownKeys::kRefuse) keys.refuse_unread();
  keys.skip({"auto_map", "cache_implementation", "id2label", "label2id", "task_specific_params",
             "transformers.js_config", "is_causal", "layer_types", "unsloth_fixed",
             "unsloth_version"});
  architecture.unread_keys = keys.unread();
  std::erase_if(architecture.unread_keys,
                [&](const auto& key) { return key.starts_with('_') || !keys.is_set(key); });

  const Json corrections = std::exchange(architecture.config, text);
  if (corrections.is_object()) architecture.config.update(corrections);
  architecture.config["architectures"] = Json::array({family.class_name});
  if (config.value("model_type", Json()) == "gemma3") architecture.whole_config = config;
  // What hone saves is plain weights, without code.
  for (Json* saved : {&architecture.config, &architecture.whole_config}) {
    for (const char* key : {"quantization_config", "auto_map"}) {
      if (saved->is_object()) saved->erase(key);
    }
  }
  return architecture;
}

}  // namespace hone::model
