#pragma once

#include <optional>
#include <string>

#include "hone/model/architecture.h"
#include "hone/model/lazy_tensor.h"

// In hone each expert has linear layers of its own, such as `experts.3.down_proj`. transformers has
// one tensor for a layer's experts, `experts.down_proj`, which is [experts, out, in].
namespace hone::model {

// What starts the names of one expert's modules.
std::string expert_prefix(const Architecture& architecture, const std::string& layer_prefix,
                          int64_t expert);

// For an expert's module, the name of its stack in transformers.
std::optional<std::string> stack_of(const Architecture& architecture, const std::string& module);
// The reverse.
std::string module_in_stack(const std::string& stack, int64_t expert);

// From a checkpoint's tensors to the decoder's. A tensor may be undefined, if only names count.
void unstack_experts(const Architecture& architecture, NamedTensors& tensors,
                     const std::string& origin);
// The reverse, with the names of the published checkpoints.
LazyTensors stack_experts(const Architecture& architecture, LazyTensors weights);

// Removes the tensors of a stack's modules that have this `ending`, and gives them as one, with the
// experts along a new first axis.
LazyTensor take_stack(const Architecture& architecture, LazyTensors& tensors,
                      const std::string& stack, const std::string& ending);

}  // namespace hone::model
