#pragma once

#include <string>
#include <vector>

#include "hone/base/random.h"
#include "hone/model/merge.h"

namespace hone::model {

// The modules that `targets` selects, by peft's rules. One that selects nothing is an InputError.
std::vector<std::string> select_modules(Decoder& decoder, const config::LoraTargets& targets);
std::vector<std::string> adapted_modules(Decoder& decoder);

// New adapters, which change nothing until they are trained.
void add_adapters(Model& model, const config::Lora& lora, Random random);

// Adapters from `<module>.lora_A.weight` and `<module>.lora_B.weight` (and under DoRA the
// magnitude), on the modules that `tensors` names. Any other tensor is an InputError that starts
// with `origin`.
void add_stored_adapters(Model& model, config::Lora lora, NamedTensors tensors,
                         const std::string& origin);

// Keeps the matrices, and takes the scale and dropout of `lora`.
void configure_adapters(Model& model, const config::Lora& lora);

// The A matrices that lora.shared_a makes one. Each keeps a tensor of its own, as peft needs.
std::vector<std::vector<Parameter>> sharing_adapters(const std::vector<Parameter>& parameters,
                                                     const config::Lora& lora);

}  // namespace hone::model
