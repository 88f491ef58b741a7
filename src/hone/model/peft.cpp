#include "hone/model/peft.h"

#include <cmath>

#include "hone/base/error.h"
#include "hone/model/json_keys.h"
#include "hone/model/lora.h"
#include "hone/model/safetensors.h"

namespace hone::model::peft {
namespace {

constexpr std::string_view kPrefix = "base_model.model.";

bool is_unset(const Json& value) { return value.empty() || value == false || value == "none"; }

// peft stores the embedding and the head beside an adapter on either, changed or not.
void drop_copies_of_base(const Decoder& decoder, NamedTensors& tensors) {
  const auto drop = [&](const std::string& name, const Tensor& base) {
    const auto copy = tensors.find(name);
    if (copy == tensors.end()) return;
    if (base.is_meta() || base.to(at::kFloat).equal(copy->second.to(at::kFloat)))
      tensors.erase(copy);
  };
  const Parameter tokens = decoder.parameters().front();
  const std::string& head = decoder.architecture().names.head;
  drop(tokens.name, tokens.value);
  drop(head + ".weight", decoder.head().weight);
  drop(head + ".base_layer.weight", decoder.head().weight);
}

}  // namespace

AdapterConfig parse_config(const Json& config, const std::string& origin) {
  JsonKeys keys(config, origin);
  if (keys.text("peft_type", "LORA") != "LORA") keys.refuse("peft_type", "only LORA is supported");
  AdapterConfig adapter;
  adapter.base = {keys.text("base_model_name_or_path", ""), keys.text("revision", "")};
  if (adapter.base.source.empty()) {
    keys.refuse("base_model_name_or_path", "missing; set it to the base model's hub id or folder");
  }
  adapter.lora.rank = keys.size("r", 8);
  adapter.lora.alpha = keys.number("lora_alpha", 8);
  adapter.lora.dropout = keys.number("lora_dropout", 0);
  adapter.lora.rslora = keys.flag("use_rslora", false);

  const Json& init = keys.value("init_lora_weights");
  if (init.is_string() && init != "gaussian" && init != "eva" && init != "orthogonal") {
    keys.refuse("init_lora_weights", "this kind changes the base model; convert it to plain LoRA");
  }
  keys.skip({"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern",
             "fan_in_fan_out", "task_type", "inference_mode", "auto_mapping", "peft_version",
             "megatron_core", "qalora_group_size", "eva_config", "runtime_config"});
  for (const std::string& key : keys.unread()) {
    if (!is_unset(keys.value(key))) {
      keys.refuse(key,
                  "this option is not supported; merge the adapter with peft and use that model");
    }
  }
  return adapter;
}

Json config_of(const Model& model) {
  const config::Lora& lora = model.lora.value();
  const double alpha = lora.resolved_alpha();
  const bool is_whole = alpha == std::floor(alpha) && alpha < 0x1p53;
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"base_model_name_or_path", model.base.source},
          {"revision", model.base.commit.empty() ? Json() : Json(model.base.commit)},
          {"r", lora.rank},
          {"lora_alpha", is_whole ? Json(static_cast<int64_t>(alpha)) : Json(alpha)},
          {"lora_dropout", lora.dropout},
          {"use_rslora", lora.rslora},
          {"target_modules", lora.targets.names},
          {"fan_in_fan_out", model.decoder.architecture().transposed_weights},
          {"bias", "none"},
          {"inference_mode", true}};
}

void load(Model& model, const config::Lora& lora, const fs::path& folder) {
  NamedTensors tensors;
  for (auto& [name, tensor] : read_safetensors(folder / kWeightsFile)) {
    tensors[name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : name] = std::move(tensor);
  }
  drop_copies_of_base(model.decoder, tensors);
  add_stored_adapters(model, lora, std::move(tensors), (folder / kWeightsFile).string());
}

void save(const Model& model, const fs::path& folder) {
  NamedTensors tensors;
  for (const Parameter& parameter : model.decoder.parameters()) {
    if (parameter.role != Role::kAdapter) continue;
    tensors[std::string(kPrefix) + parameter.name] = parameter.value;
  }
  write_safetensors(folder / kWeightsFile, tensors);
  write_json(folder / kConfigFile, config_of(model));
}

}  // namespace hone::model::peft
