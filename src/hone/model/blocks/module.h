#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "hone/model/architecture.h"
#include "hone/model/parameter.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/linear.h"

namespace hone::model {

// How tensor parallelism divides a module.
struct Split {
  enum class Axis {
    kNone,  // Each rank has all of it, and does the same with it.
    kOutputs,
    kInputs,
    kHeads,  // Each rank has all of it, but sees only its own heads, so the gradients are summed.
  };

  Axis axis = Axis::kNone;
  std::vector<int64_t> sections;  // The sizes along the axis that are each divided evenly.
};

// One named part of a block. Loading, LoRA, quantising, sharding, counting and saving all walk a
// block's list of these, and so need to know no block.
struct Module {
  std::string name;
  std::variant<ops::Linear*, ops::Norm*, Tensor*> value;
  Split split;
  double usage = 1;               // The share of the tokens that pass through it.
  Role role = Role::kLinear;      // Of its weight, or of a lone tensor, whose `name` is whole.
  std::optional<int64_t> expert;  // The number of the one that it belongs to.
};

using Modules = std::vector<Module>;

inline Module lone_tensor(std::string name, Tensor& tensor, Role role, Split split = {}) {
  return {.name = std::move(name), .value = &tensor, .split = std::move(split), .role = role};
}

// The layer that a block is in.
struct LayerSpec {
  LayerSpec(const Architecture& architecture, int64_t index)
      : a(architecture), kind(a.layer_kinds[index]), prefix(a.names.layer_prefix(index)) {}

  const Architecture& a;
  const LayerKind& kind;
  std::string prefix;  // Of its modules' names.
};

// Layers that read one input: one for each section of the outputs, or one for all.
inline void list_projections(const std::string& prefix, const std::vector<std::string>& names,
                             std::vector<ops::Linear>& layers, const std::vector<int64_t>& sections,
                             Modules& modules) {
  for (size_t i = 0; i < layers.size(); ++i) {
    modules.push_back(
        {prefix + names[i],
         &layers[i],
         {Split::Axis::kOutputs, layers.size() == 1 ? sections : std::vector{sections[i]}}});
  }
}

}  // namespace hone::model
