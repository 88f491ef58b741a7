#pragma once

#include "hone/model/model.h"

// Adapters in the form that the peft library reads and writes.
namespace hone::formats::peft {

inline constexpr const char* kConfigFile = "adapter_config.json";
inline constexpr const char* kWeightsFile = "adapter_model.safetensors";

// Beside those two: how the base was quantised, which peft leaves to its caller.
inline constexpr const char* kQuantizationFile = "base_quantization.json";
// And the checksum of the base's weights, by which loading knows the base again.
inline constexpr const char* kBaseChecksumFile = "base_checksum.json";
// And of a classifier, the labels and the padding token, which peft leaves to its caller too.
inline constexpr const char* kLabelsFile = "labels.json";

// The initialisations that take the adapter's first product out of the base's weight.
enum class Subtracted { kNothing, kPissa, kOlora };

struct AdapterConfig {
  model::Base base;
  config::Lora lora;  // Without targets: the stored tensors say which modules are adapted.
  Json trained_ids;   // A list for the embedding, a map from modules to lists, or null.
  Subtracted subtracted = Subtracted::kNothing;
  bool ties_copies = false;  // A tied head follows the embedding's copy.
  config::Names target_parameters;
  bool transposes_stacks = false;  // Before 0.19, peft took a stack as [experts, in, out].
  Json as_written;
  Json labels;  // As labels_of() gave them, or null.
};

// An option that changes the result and is not supported is an InputError.
AdapterConfig parse_config(const Json& config, const std::string& origin);
Json config_of(const model::Model& model);

// Null unless it is a classifier.
Json labels_of(const model::Architecture& architecture);

Json json_of(const config::Quantize& quantize);
config::Quantize parse_quantization(const Json& json, const std::string& origin);

// Adds the adapter whose `tensors` are named as parameters are. Returns false if a part of it has
// no place among hone's adapters, and so was folded into the base.
bool attach(model::Model& model, const AdapterConfig& adapter, NamedTensors tensors,
            const std::string& origin);

void load(model::Model& model, const AdapterConfig& adapter, const fs::path& folder);
model::LazyTensors tensors_of(const model::Decoder& decoder);
void save(const model::Model& model, const fs::path& folder);

}  // namespace hone::formats::peft
