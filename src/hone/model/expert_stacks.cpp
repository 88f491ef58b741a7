#include "hone/model/expert_stacks.h"

#include <ATen/ops/stack.h>
#include <fmt/format.h>

namespace hone::model {
std::string expert_prefix(const Architecture& architecture, const std::string& layer_prefix,
                          int64_t expert) {
  return fmt::format("{}{}.{}.", layer_prefix, architecture.names.experts, expert);
}

std::optional<std::string> stack_of(const Architecture& architecture, const std::string& module) {
  if (architecture.experts == 0) return std::nullopt;
  const std::string level = "." + architecture.names.experts + ".";
  const size_t at = module.find(level);
  if (at == std::string::npos) return std::nullopt;
  return module.substr(0, at + level.size()) + module.substr(module.rfind('.') + 1);
}

std::string module_in_stack(const std::string& stack, int64_t expert) {
  return std::string(stack).insert(stack.rfind('.'), fmt::format(".{}", expert));
}

LazyTensor take_stack(const Architecture& architecture, LazyTensors& tensors,
                      const std::string& stack, const std::string& ending) {
  std::vector<LazyTensor> parts;
  for (int64_t expert = 0; expert < architecture.experts; ++expert) {
    const std::string name = module_in_stack(stack, expert) + ending;
    parts.push_back(tensors.at(name));
    tensors.erase(name);
  }
  LazyTensor whole = parts[0];
  whole.shape.insert(whole.shape.begin(), architecture.experts);
  whole.is_made = false;
  whole.make = [parts] {
    Tensors made;
    for (const LazyTensor& part : parts) made.push_back(part.make().detach());
    return at::stack(made);
  };
  return whole;
}

std::vector<std::string> stacks_of(const Architecture& architecture) {
  std::vector<std::string> stacks;
  for (int64_t layer = 0; layer < architecture.layers; ++layer) {
    if (!architecture.layer_kinds[layer].has_experts) continue;
    const std::string experts = architecture.names.layer_prefix(layer) + architecture.names.experts;
    for (const char* part : {kExpertIn, kExpertOut}) stacks.push_back(experts + "." + part);
  }
  return stacks;
}

}  // namespace hone::model
