#include "hone/model/architecture.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "hone/base/error.h"
#include "hone/model/families/family_parts.h"

namespace hone::model {
namespace {

constexpr std::string_view kClassifier = "ForSequenceClassification";

const Family& find_family(JsonKeys& keys) {
  const std::string type = keys.text("model_type", "");
  const auto family = std::ranges::find(families(), type, &Family::model_type);
  if (family != families().end()) return *family;
  const std::string_view block = missing_block(type);
  const std::string why = block.empty() ? "" : fmt::format(", since it needs {}", block);
  keys.refuse(
      "model_type",
      fmt::format("{}; use a model of one of these types: {}",
                  type.empty() ? "missing" : fmt::format("`{}` is not supported{}", type, why),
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
    const bool restates = (key == "layer_types" && restates_windows(value, architecture)) ||
                          (key == "use_qk_norm" && !architecture.names.query_norm.empty());
    if (!keys.is_set(key) || restates) continue;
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
  const std::string usual =
      fmt::format("modeling_{}.{}", family.code_name.empty() ? family.model_type : family.code_name,
                  family.class_name);
  if (code.empty() || code == usual || code.ends_with("--" + usual)) return;
  keys.refuse("auto_map", fmt::format("the model has code of its own, {}, which hone cannot run; "
                                      "remove the key if that computes what {} does",
                                      code, family.class_name));
}

void read_quantization(JsonKeys& keys, Architecture& architecture) {
  if (keys.value("quantization_config").is_null()) return;
  JsonKeys stored = keys.section("quantization_config");
  const std::string method = stored.text("quant_method", "bitsandbytes");
  const bool is_fp8 =
      method == "fp8" || method == "fbgemm_fp8" ||
      (method == "compressed-tensors" && stored.text("format", "") == "float-quantized");
  const bool is_bitsandbytes = method == "bitsandbytes" && (stored.flag("load_in_4bit", false) ||
                                                            stored.flag("load_in_8bit", false));
  if (!is_fp8 && !is_bitsandbytes && method != "mxfp4") {
    keys.refuse("quantization_config",
                "of weights that are stored quantised, only those in FP8, in MXFP4 and by "
                "bitsandbytes are supported; name the plain model and set model.quantize");
  }
  if (!keys.has("dtype") && !keys.has("torch_dtype") && !is_bitsandbytes)
    architecture.config["dtype"] = "bfloat16";
  const Json& block = stored.value("weight_block_size");
  if (!block.is_null()) {
    const std::vector<double> sizes = stored.numbers("weight_block_size", 2);
    if (std::ranges::min(sizes) < 1 || std::ranges::max(sizes) > 0x1p24)
      stored.refuse("weight_block_size", "use two sizes, such as [128, 128]");
    architecture.stored.fp8_block.assign(sizes.begin(), sizes.end());
  }
  if (!stored.flag("load_in_4bit", false) || stored.text("bnb_4bit_quant_type", "fp4") != "nf4")
    return;
  architecture.spared_by_nf4.emplace();
  for (const Json& module : stored.value("llm_int8_skip_modules")) {
    if (module.is_string()) architecture.spared_by_nf4->push_back(module);
  }
}

bool is_family(const Json& type) {
  return std::ranges::any_of(families(), [&](const Family& it) { return type == it.model_type; });
}

// A model that also sees images or hears sound has a whole text model within it. Null for any
// other.
Json text_part(const Json& config, const std::string& origin) {
  const Json type = config.value("model_type", Json());
  if (!type.is_string() || is_family(type) || !missing_block(type.get<std::string>()).empty())
    return {};
  if (!config.contains("text_config") && type != "gemma3") return {};
  Json text = config.value("text_config", Json::object());
  if (!text.is_object()) throw InputError("{}: text_config: use a map", origin);
  const Json usual = type.get<std::string>() + "_text";
  if (is_family(usual)) text["model_type"] = usual;
  if (!is_family(text.value("model_type", Json()))) return {};
  for (const char* key :
       {"eos_token_id", "quantization_config", "dtype", "torch_dtype", "tie_word_embeddings"}) {
    if (!config.value(key, Json()).is_null()) text[key] = config[key];
  }
  return text;
}

// None unless the config is a classifier's.
std::vector<std::string> labels_in(JsonKeys keys) {
  const Json& classes = keys.value("architectures");
  if (std::ranges::none_of(classes, [](const Json& name) {
        return name.is_string() && name.get<std::string>().ends_with(kClassifier);
      })) {
    return {};
  }
  constexpr int64_t kMostLabels = 1 << 16;
  JsonKeys names = keys.section("id2label");
  const int64_t count =
      keys.is_set("id2label") ? std::ssize(names.unread()) : keys.size("num_labels", 2);
  if (count > kMostLabels) keys.refuse("num_labels", fmt::format("use at most {}", kMostLabels));
  std::vector<std::string> labels(count);
  for (size_t i = 0; i < labels.size(); ++i)
    labels[i] = names.text(std::to_string(i), fmt::format("LABEL_{}", i));
  return labels;
}

// Fills in what the family has left to follow from the rest.
void complete_layers(Architecture& a) {
  for (LayerKind& kind : a.layer_kinds) {
    if (kind.head_size == 0) kind.head_size = a.head_size;
    if (kind.kv_heads == 0) kind.kv_heads = a.kv_heads;
    if (kind.mlp_size == 0) kind.mlp_size = a.mlp_size;
  }
  if (std::ranges::none_of(a.layer_kinds, &LayerKind::has_experts)) a.experts = 0;
  if (std::ranges::all_of(a.layer_kinds, &LayerKind::attends)) a.convolution_taps = 0;
}

}  // namespace

void set_labels(Architecture& architecture, std::vector<std::string> labels) {
  Json& config = architecture.config;
  std::string name = config["architectures"][0];
  name.resize(std::min({name.rfind("For"), name.rfind("LMHead"), name.size()}));
  config["architectures"] = Json::array({name.append(kClassifier)});
  config.erase("num_labels");
  config["id2label"] = config["label2id"] = Json::object();
  for (size_t i = 0; i < labels.size(); ++i) {
    config["id2label"][std::to_string(i)] = labels[i];
    config["label2id"][labels[i]] = i;
  }
  architecture.labels = std::move(labels);
  architecture.names.head = kScoreHead;
  architecture.tied_head = architecture.head_bias = false;
  architecture.logit_scale = 1;
  architecture.logit_soft_cap = 0;
}

Architecture read_architecture(const Json& config, const std::string& origin, UnknownKeys unknown) {
  const Json part = text_part(config, origin);
  const Json& text = part.is_null() ? config : part;
  JsonKeys keys(text, origin);
  const Family& family = find_family(keys);
  Architecture architecture = family.read(keys);
  complete_layers(architecture);
  read_initializers(keys.section("init"), architecture);
  read_quantization(keys, architecture);
  architecture.model_type = family.model_type;
  architecture.init_deviation = keys.number("initializer_range", architecture.init_deviation);
  keys.skip({"architectures", "bos_token_id", "eos_token_id", "pad_token_id", "dtype",
             "torch_dtype", "transformers_version", "use_cache", "_name_or_path"});
  const std::vector<std::string> unread = keys.unread();
  for (const char* key : {"use_bidirectional_attention", "per_layer_config"}) {
    if (std::ranges::count(unread, key) > 0 && keys.is_set(key))
      keys.refuse(key, "is not supported; use a model without it");
  }
  if (unknown != UnknownKeys::kTrust) {
    refuse_foreign_switches(keys, architecture);
    refuse_own_code(JsonKeys(config, origin), family);
  }
  if (unknown == UnknownKeys::kRefuse) keys.refuse_unread();
  keys.skip({"auto_map", "cache_implementation", "id2label", "label2id", "num_labels",
             "problem_type", "task_specific_params", "transformers.js_config", "is_causal",
             "layer_types", "unsloth_fixed", "unsloth_version"});
  architecture.unread_keys = keys.unread();
  std::erase_if(architecture.unread_keys,
                [&](const auto& key) { return key.starts_with('_') || !keys.is_set(key); });

  const Json corrections = std::exchange(architecture.config, text);
  if (corrections.is_object()) architecture.config.update(corrections);
  architecture.config["architectures"] = Json::array({family.class_name});
  if (!part.is_null()) architecture.whole_config = config;
  if (auto labels = labels_in(JsonKeys(config, origin)); !labels.empty())
    set_labels(architecture, std::move(labels));
  // Until its files show otherwise.
  architecture.stored.nests_text_model = config.at("model_type") == "gemma3";
  // What hone saves is plain weights, without code.
  for (Json* saved : {&architecture.config, &architecture.whole_config}) {
    for (const char* key : {"quantization_config", "auto_map"}) {
      if (saved->is_object()) saved->erase(key);
    }
  }
  return architecture;
}

}  // namespace hone::model
