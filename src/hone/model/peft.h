#pragma once

#include "hone/model/model.h"

// Adapters in the form that the peft library reads and writes.
namespace hone::model::peft {

inline constexpr const char* kConfigFile = "adapter_config.json";
inline constexpr const char* kWeightsFile = "adapter_model.safetensors";

struct AdapterConfig {
  Base base;
  config::Lora lora;  // Without targets: the stored tensors say which modules are adapted.
};

// An option that changes the result and is not supported is an InputError.
AdapterConfig parse_config(const Json& config, const std::string& origin);
Json config_of(const Model& model);

void load(Model& model, const config::Lora& lora, const fs::path& folder);
void save(const Model& model, const fs::path& folder);

}  // namespace hone::model::peft
