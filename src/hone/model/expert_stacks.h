#pragma once

#include <optional>
#include <string>

#include "hone/model/architecture.h"
#include "hone/model/lazy_tensor.h"

// In hone each expert has linear layers of its own, such as `experts.3.down_proj`. transformers has
// one tensor for a layer's experts, `experts.down_proj`, which is [experts, out, in].
namespace hone::model {

inline constexpr const char* kExpertIn = "gate_up_proj";
inline constexpr const char* kExpertOut = "down_proj";

// What starts the names of one expert's modules.
std::string expert_prefix(const Architecture& architecture, const std::string& layer_prefix,
                          int64_t expert);

// For an expert's module, the name of its stack in transformers.
std::optional<std::string> stack_of(const Architecture& architecture, const std::string& module);
// The reverse.
std::string module_in_stack(const std::string& stack, int64_t expert);

// The names of all stacks: kExpertIn and kExpertOut of each layer that has experts.
std::vector<std::string> stacks_of(const Architecture& architecture);

// Removes the tensors of a stack's modules that have this `ending`, and gives them as one, with the
// experts along a new first axis.
LazyTensor take_stack(const Architecture& architecture, LazyTensors& tensors,
                      const std::string& stack, const std::string& ending);

}  // namespace hone::model
