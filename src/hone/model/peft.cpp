#include "hone/model/peft.h"

#include <cmath>
#include <set>

#include "hone/base/error.h"
#include "hone/model/json_keys.h"
#include "hone/model/lora.h"
#include "hone/model/safetensors.h"
#include "hone/model/token_rows.h"
#include "hone/ops/views.h"

namespace hone::model::peft {
namespace {

constexpr std::string_view kPrefix = "base_model.model.";

bool is_unset(const Json& value) { return value.empty() || value == false || value == "none"; }

// peft stores the embedding and the head beside an adapter on either, changed or not.
void drop_copies_of_base(const Decoder& decoder, NamedTensors& tensors) {
  const auto drop = [&](const std::string& name, const Tensor& base) {
    const auto copy = tensors.find(name);
    if (copy == tensors.end()) return;
    // Rows that were added to it count only where the adapter has trained them.
    const Tensor shared = copy->second.slice(0, 0, base.size(0));
    if (base.is_meta() || base.to(at::kFloat).equal(shared.to(at::kFloat))) tensors.erase(copy);
  };
  const ModuleNames& names = decoder.architecture().names;
  for (const char* ending : {".weight", ".base_layer.weight", ".token_adapter.base_layer.weight"}) {
    drop(names.body + names.tokens + ending, decoder.tokens().weight);
    drop(names.head + ending, decoder.head().weight);
  }
}

bool is_id_list(const Json& ids) {
  const auto is_id = [](const Json& id) {
    return id.is_number_integer() && id >= 0 && id < 1 << 24;
  };
  return ids.is_array() && !ids.empty() && std::ranges::all_of(ids, is_id) &&
         std::set<Json>(ids.begin(), ids.end()).size() == ids.size();
}

std::optional<ops::TrainedRows> take_rows(Decoder& decoder, const std::string& module,
                                          const Json& ids, NamedTensors& tensors,
                                          const std::string& origin) {
  const auto entry = tensors.extract(module + kRowsSuffix);
  if (entry.empty() && ids.is_null()) return std::nullopt;
  if (entry.empty() || !is_id_list(ids) ||
      !entry.mapped().sizes().equals({std::ssize(ids), decoder.architecture().hidden_size})) {
    throw InputError(
        "{}: the rows of {} do not fit trainable_token_indices; save the adapter again", origin,
        module);
  }
  const std::vector<int32_t> list = ids;
  decoder.grow_vocabulary(std::ranges::max(list) + 1);
  return ops::TrainedRows{ops::index_tensor(list), entry.mapped().to(decoder.device(), at::kFloat)};
}

Json ids_by_module(const Decoder& decoder) {
  const Architecture& a = decoder.architecture();
  Json ids;
  if (decoder.tokens().rows) ids[a.names.tokens] = trained_ids(decoder.tokens());
  if (decoder.head().rows && !a.tied_head) ids[a.names.head] = trained_ids(decoder.head());
  return ids;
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
  adapter.lora.dora = keys.flag("use_dora", false);
  adapter.trained_ids = keys.value("trainable_token_indices");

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
  Json config = {{"peft_type", "LORA"},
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
  if (lora.dora) config["use_dora"] = true;
  if (const Json ids = ids_by_module(model.decoder); !ids.is_null()) {
    config["trainable_token_indices"] = ids;
  }
  return config;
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

void attach(Model& model, const AdapterConfig& adapter, NamedTensors tensors,
            const std::string& origin) {
  Decoder& decoder = model.decoder;
  const ModuleNames names = decoder.architecture().names;
  Json tokens = adapter.trained_ids.is_array() ? adapter.trained_ids : Json();
  Json head;
  if (adapter.trained_ids.is_object()) {
    for (const auto& [module, ids] : adapter.trained_ids.items()) {
      (module.ends_with(names.head) ? head : tokens) = ids;
    }
  }
  const auto token_rows = take_rows(decoder, names.body + names.tokens, tokens, tensors, origin);
  decoder.set_trained_rows(token_rows, decoder.architecture().tied_head
                                           ? std::nullopt
                                           : take_rows(decoder, names.head, head, tensors, origin));
  add_stored_adapters(model, adapter.lora, std::move(tensors), origin);
}

void load(Model& model, const AdapterConfig& adapter, const fs::path& folder) {
  if (const fs::path path = folder / kQuantizationFile; fs::exists(path)) {
    model.decoder.quantize(parse_quantization(read_json_object(path), path.string()));
  }
  NamedTensors tensors;
  for (auto& [name, tensor] : read_safetensors(folder / kWeightsFile)) {
    tensors[name.starts_with(kPrefix) ? name.substr(kPrefix.size()) : name] = std::move(tensor);
  }
  drop_copies_of_base(model.decoder, tensors);
  attach(model, adapter, std::move(tensors), (folder / kWeightsFile).string());
}

LazyTensors tensors_of(const Decoder& decoder) {
  LazyTensors tensors;
  for (const Parameter& parameter : decoder.parameters()) {
    if (!is_adaptation(parameter.role)) continue;
    tensors[std::string(kPrefix) + parameter.name] = decoder.whole(parameter);
  }
  return tensors;
}

void save(const Model& model, const fs::path& folder) {
  write_lazily(folder / kWeightsFile, tensors_of(model.decoder));
  write_json(folder / kConfigFile, config_of(model));
  if (const auto& quantize = model.decoder.quantization()) {
    write_json(folder / kQuantizationFile, json_of(*quantize));
  }
}

}  // namespace hone::model::peft
