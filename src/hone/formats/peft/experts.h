#pragma once

#include "hone/formats/peft/peft.h"

// peft adapts a stack of experts as one parameter, listed in `target_parameters`. Its A is
// [experts * rank, in] and its B is [out, rank * experts]. Names here are without peft's prefix.
namespace hone::formats::peft {

// From an adapter for each expert to one for each stack.
model::LazyTensors stack_adapters(const model::Architecture& architecture,
                                  model::LazyTensors tensors);

// The reverse. Tensors that fit no stack stay as they are.
void unstack_adapters(const model::Architecture& architecture, const AdapterConfig& adapter,
                      NamedTensors& tensors, const std::string& origin);

}  // namespace hone::formats::peft
