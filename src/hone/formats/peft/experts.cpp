#include "hone/formats/peft/experts.h"

#include <algorithm>
#include <ranges>

#include "hone/base/error.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/image_encoder.h"

namespace hone::formats::peft {
namespace {

constexpr const char* kLoraA = ".lora_A.weight";
constexpr const char* kLoraB = ".lora_B.weight";

struct Wrapper {
  std::string stack;
  std::string name;
};

// peft wraps a layer's experts once for each adapted stack, the first one innermost.
template <class Test>
std::vector<Wrapper> wrappers_of(const model::Architecture& architecture, const Test& is_adapted) {
  const std::vector<std::string> stacks = stacks_of(architecture);
  std::vector<Wrapper> wrappers;
  for (const std::string& stack : stacks | std::views::reverse) {
    if (!is_adapted(stack)) continue;
    const std::string name = stack.substr(0, stack.rfind('.'));
    const bool is_inner = !wrappers.empty() && wrappers.back().name == name;
    wrappers.push_back({stack, is_inner ? name + ".base_layer" : name});
  }
  return wrappers;
}

}  // namespace

model::LazyTensors stack_adapters(const model::Architecture& architecture,
                                  model::LazyTensors tensors) {
  const auto is_adapted = [&](const std::string& stack) {
    return tensors.contains(model::module_in_stack(stack, 0) + kLoraA);
  };
  for (const auto& [stack, name] : wrappers_of(architecture, is_adapted)) {
    const model::LazyTensor a =
        take_stack(architecture, tensors, stack, kLoraA);  // [experts, rank, in]
    const model::LazyTensor b =
        take_stack(architecture, tensors, stack, kLoraB);  // [experts, out, rank]
    const int64_t ranks = a.shape[0] * a.shape[1];
    tensors[name + kLoraA] = {{ranks, a.shape[2]}, a.type, [a] { return a.make().flatten(0, 1); }};
    tensors[name + kLoraB] = {
        {b.shape[1], ranks}, b.type, [b] { return b.make().permute({1, 2, 0}).flatten(1); }};
  }
  return tensors;
}

void unstack_adapters(const model::Architecture& architecture, const AdapterConfig& adapter,
                      NamedTensors& tensors, const std::string& origin) {
  const auto is_adapted = [&](const std::string& stack) {
    return std::ranges::any_of(adapter.target_parameters, [&](const auto& end) {
      return config::has_ending(stack, model::text_name(end));
    });
  };
  const int64_t experts = architecture.experts;
  for (const auto& [stack, name] : wrappers_of(architecture, is_adapted)) {
    const auto stored_a = tensors.extract(name + kLoraA);
    const auto stored_b = tensors.extract(name + kLoraB);
    if (!stored_a || !stored_b || stored_a.mapped().dim() != 2 || stored_b.mapped().dim() != 2 ||
        stored_a.mapped().size(0) % experts != 0 || stored_b.mapped().size(1) % experts != 0) {
      throw InputError("{}: has no adapter for {} experts in {}; check the adapter's base", origin,
                       experts, stack);
    }
    const Tensor a = stored_a.mapped().unflatten(0, {experts, -1});
    const Tensor b = stored_b.mapped().unflatten(1, {-1, experts}).permute({2, 0, 1});
    for (int64_t expert = 0; expert < experts; ++expert) {
      const std::string module = model::module_in_stack(stack, expert);
      const bool is_swapped =
          adapter.transposes_stacks && architecture.expert_style != model::ExpertStyle::kGptOss;
      tensors[module + kLoraA] =
          (is_swapped ? b[expert].t() : a[expert]).clone(at::MemoryFormat::Contiguous);
      tensors[module + kLoraB] =
          (is_swapped ? a[expert].t() : b[expert]).clone(at::MemoryFormat::Contiguous);
    }
  }
}

}  // namespace hone::formats::peft
