#include <cmath>

#include "hone/formats/peft/peft.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/image_encoder.h"
#include "hone/model/json_keys.h"
#include "hone/model/lora_modules.h"
#include "hone/model/token_rows.h"

// adapter_config.json and base_quantization.json.
namespace hone::formats::peft {
namespace {

bool is_unset(const Json& value) { return value.empty() || value == false || value == "none"; }

Subtracted read_initialization(model::JsonKeys& keys) {
  const Json& init = keys.value("init_lora_weights");
  if (init == "pissa") return Subtracted::kPissa;
  if (init == "olora") return Subtracted::kOlora;
  if (init.is_string() && init != "gaussian" && init != "eva" && init != "orthogonal") {
    keys.refuse("init_lora_weights",
                "this kind changed the base in a way that cannot be repeated; merge the adapter "
                "with peft and use that model");
  }
  keys.skip({"eva_config", "loftq_config", "corda_config"});
  return Subtracted::kNothing;
}

void read_modules(model::JsonKeys& keys, config::Lora& lora) {
  model::JsonKeys ranks = keys.section("rank_pattern");
  for (const std::string& key : ranks.unread())
    lora.rank_pattern.emplace_back(key, ranks.size(key, lora.rank));
  model::JsonKeys alphas = keys.section("alpha_pattern");
  for (const std::string& key : alphas.unread())
    lora.alpha_pattern.emplace_back(key, alphas.number(key, lora.resolved_alpha()));
  for (const Json& module : keys.value("modules_to_save")) {
    if (!module.is_string()) keys.refuse("modules_to_save", "use a list of names");
    lora.modules_to_save.push_back(module);
  }
}

void read_target_parameters(model::JsonKeys& keys, AdapterConfig& adapter) {
  for (const Json& name : keys.value("target_parameters")) {
    if (!name.is_string()) keys.refuse("target_parameters", "use a list of names");
    adapter.target_parameters.push_back(name);
  }
  const std::string version = keys.text("peft_version", "");
  adapter.transposes_stacks = version.starts_with("0.18.");
}

Json json_of_alpha(double alpha) {
  const bool is_whole = alpha == std::floor(alpha) && alpha < 0x1p53;
  return is_whole ? Json(static_cast<int64_t>(alpha)) : Json(alpha);
}

// By whole names, so that neither their order nor their spelling can change what they mean.
void add_patterns(model::Decoder& decoder, const config::Lora& lora, Json& config) {
  const model::LoraSizes sizes(lora, decoder.architecture());
  for (const std::string& module : adapted_modules(decoder)) {
    const model::Architecture& a = decoder.architecture();
    const std::string name = name_in_peft(a, target_parameter(a, module).value_or(module));
    if (sizes.rank(module) != lora.rank) config["rank_pattern"][name] = sizes.rank(module);
    if (sizes.alpha(module) != lora.resolved_alpha())
      config["alpha_pattern"][name] = json_of_alpha(sizes.alpha(module));
  }
}

Json ids_by_module(const model::Decoder& decoder) {
  const model::Architecture& a = decoder.architecture();
  Json ids;
  if (decoder.tokens.rows) ids[a.names.tokens] = model::trained_ids(decoder.tokens.rows);
  if (decoder.head.rows && !a.tied_head) ids[a.names.head] = model::trained_ids(decoder.head.rows);
  return ids;
}

}  // namespace

AdapterConfig parse_config(const Json& config, const std::string& origin) {
  model::JsonKeys keys(config, origin);
  if (keys.text("peft_type", "LORA") != "LORA") keys.refuse("peft_type", "only LORA is supported");
  AdapterConfig adapter{.as_written = config};
  adapter.base = {keys.text("base_model_name_or_path", ""), keys.text("revision", "")};
  if (adapter.base.source.empty()) {
    keys.refuse("base_model_name_or_path", "missing; set it to the base model's hub id or folder");
  }
  adapter.lora.rank = keys.size("r", 8);
  adapter.lora.alpha = keys.number("lora_alpha", 8);
  adapter.lora.dropout = keys.number("lora_dropout", 0);
  adapter.lora.rslora = keys.flag("use_rslora", false);
  adapter.lora.dora = keys.flag("use_dora", false);
  read_modules(keys, adapter.lora);
  read_target_parameters(keys, adapter);
  adapter.trained_ids = keys.value("trainable_token_indices");
  adapter.subtracted = read_initialization(keys);
  adapter.ties_copies = keys.flag("ensure_weight_tying", false);

  // The stored tensors show what these chose.
  keys.skip({"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias",
             "lora_bias", "fan_in_fan_out"});
  keys.skip({"task_type", "inference_mode", "auto_mapping", "megatron_core", "qalora_group_size",
             "runtime_config", "unsloth_fixed", "unsloth_version"});
  for (const std::string& key : keys.unread()) {
    if (!is_unset(keys.value(key))) {
      keys.refuse(key,
                  "this option is not supported; merge the adapter with peft and use that model");
    }
  }
  return adapter;
}

Json config_of(const model::Model& model) {
  const config::Lora& lora = model.lora.value();
  model::Decoder decoder = model.decoder;
  Json config = {{"peft_type", "LORA"},
                 {"task_type", decoder.architecture().labels.empty() ? "CAUSAL_LM" : "SEQ_CLS"},
                 {"base_model_name_or_path", model.base.source},
                 {"revision", model.base.commit.empty() ? Json() : Json(model.base.commit)}};
  if (model.stored_adapter) {
    config.erase("task_type");
    Json stored = model.stored_adapter->config;
    stored.update(config);
    return stored;
  }
  config.update({{"r", lora.rank},
                 {"lora_alpha", json_of_alpha(lora.resolved_alpha())},
                 {"lora_dropout", lora.dropout},
                 {"use_rslora", lora.rslora},
                 {"target_modules", target_modules_of(decoder)},
                 {"fan_in_fan_out", decoder.architecture().transposed_weights},
                 {"bias", "none"},
                 {"inference_mode", true}});
  if (const auto stacks = target_parameters_of(decoder); !stacks.empty()) {
    config["target_parameters"] = stacks;
    config["lora_dropout"] = 0.0;  // With any other, peft refuses to load the adapter.
  }
  if (lora.dora) config["use_dora"] = true;
  if (const Json ids = ids_by_module(decoder); !ids.is_null())
    config["trainable_token_indices"] = ids;
  if (const auto saved = modules_to_save_of(decoder); !saved.empty())
    config["modules_to_save"] = saved;
  add_patterns(decoder, lora, config);
  return config;
}

Json labels_of(const model::Architecture& architecture) {
  if (architecture.labels.empty()) return {};
  return {{"labels", architecture.labels},
          {"pad_token_id", architecture.config.value("pad_token_id", Json())}};
}

Json json_of(const config::Quantize& quantize) {
  Json json = {{"type", quantize.type}};
  if (quantize.is_nf4()) json["block_size"] = quantize.block_size;
  if (!quantize.modules.empty()) json["modules"] = quantize.modules;
  return json;
}

config::Quantize parse_quantization(const Json& json, const std::string& origin) {
  config::Quantize quantize;
  config::parse_into(quantize, {dump_json(json), origin}, "");
  return quantize;
}

}  // namespace hone::formats::peft
