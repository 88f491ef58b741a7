#include "hone/formats/peft/peft.h"

#include "hone/base/error.h"
#include "hone/formats/peft/experts.h"
#include "hone/formats/safetensors.h"
#include "hone/model/adaptation.h"
#include "hone/model/deferred.h"
#include "hone/model/image_encoder.h"
#include "hone/model/quantization.h"

// An adapter's folder, and the names in its file of weights.
namespace hone::formats::peft {
namespace {

constexpr std::string_view kPrefix = "base_model.model.";

// Also without that of a text part.
NamedTensors without_prefix(const NamedTensors& stored) {
  NamedTensors tensors;
  for (const auto& [name, tensor] : stored)
    tensors[model::text_name(name.substr(name.starts_with(kPrefix) ? kPrefix.size() : 0))] = tensor;
  return tensors;
}

// Without the levels that peft's wrappers add, and the name that it gives an adapter in memory.
std::string parameter_name(std::string name) {
  name += ".";
  for (const std::string_view level :
       {".token_adapter.base_layer.", ".base_layer.", ".modules_to_save.", ".default."}) {
    if (const size_t at = name.find(level); at != std::string::npos)
      name.erase(at, level.size() - 1);
  }
  name.pop_back();
  if (name.ends_with(std::string(model::kMagnitudeSuffix) + ".weight")) name.erase(name.rfind('.'));
  return name;
}

NamedTensors named_as_parameters(const NamedTensors& stored) {
  NamedTensors tensors;
  for (const auto& [name, tensor] : stored) {
    // A module that has a copy is never run itself.
    if (name.find(".original_module.") == std::string::npos) tensors[parameter_name(name)] = tensor;
  }
  return tensors;
}

}  // namespace

void load(model::Model& model, const AdapterConfig& adapter, const fs::path& folder) {
  if (const fs::path path = folder / kQuantizationFile; fs::exists(path)) {
    quantize_layers(model.decoder, parse_quantization(read_json_object(path), path.string()));
  }
  const fs::path path = folder / kWeightsFile;
  if (!fs::exists(path) && fs::exists(folder / "adapter_model.bin")) {
    throw InputError(
        "{}: has only pickled weights, which can run code and are never read; load the "
        "adapter in peft and call save_pretrained, which writes safetensors",
        folder.string());
  }
  NamedTensors stored = read_safetensors(path);
  NamedTensors tensors = without_prefix(stored);
  unstack_adapters(model.decoder.architecture(), adapter, tensors, path.string());
  if (!attach(model, adapter, named_as_parameters(tensors), path.string()))
    model.stored_adapter = {adapter.as_written, std::move(stored)};
}

model::LazyTensors tensors_of(const model::Decoder& decoder) {
  const model::Architecture& architecture = decoder.architecture();
  model::LazyTensors own;
  for (const model::Parameter& parameter : decoder.parameters()) {
    if (is_adaptation(decoder, parameter)) own[parameter.name] = whole_tensor(decoder, parameter);
  }
  model::LazyTensors tensors;
  for (const auto& [name, tensor] : stack_adapters(architecture, std::move(own)))
    tensors[std::string(kPrefix) + name_in_peft(architecture, name)] = tensor;
  return tensors;
}

void save(const model::Model& model, const fs::path& folder) {
  if (model.stored_adapter) {
    write_safetensors(folder / kWeightsFile, model.stored_adapter->tensors);
  } else {
    write_lazily(folder / kWeightsFile, tensors_of(model.decoder));
  }
  write_json(folder / kConfigFile, config_of(model));
  if (const auto& quantize = model.decoder.quantization.requested) {
    write_json(folder / kQuantizationFile, json_of(*quantize));
  }
  if (const Json labels = labels_of(model.decoder.architecture()); !labels.is_null())
    write_json(folder / kLabelsFile, labels);
  if (!model.base.checksum.empty())
    write_json(folder / kBaseChecksumFile, {{"checksum", model.base.checksum}});
}

}  // namespace hone::formats::peft
