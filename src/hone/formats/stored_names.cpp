#include "hone/formats/stored_names.h"

#include <ATen/ops/cat.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <utility>

#include "hone/base/error.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/image_encoder.h"

namespace hone::formats {

namespace {

using model::LazyTensor;
using model::LazyTensors;

// Old checkpoints hold masks and tables that are computed, not learned.
bool is_buffer(const std::string& name) {
  constexpr std::array kEndings = {".attn.bias",   ".attention.bias", ".masked_bias",
                                   "inv_freq",     ".cos_cached",     ".sin_cached",
                                   "position_ids", ".embed_scale",    "._extra_state"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

std::string replaced(std::string name, const std::string& part, const std::string& by) {
  if (const size_t at = name.find(part); at != std::string::npos) name.replace(at, part.size(), by);
  return name;
}

bool has_transposed_stacks(const model::Architecture& architecture) {
  return architecture.expert_style == model::ExpertStyle::kGptOss;
}

// The names of the matrices that a file has for one of an expert's modules.
std::vector<std::string> parts_of(const std::string& module,
                                  const std::vector<std::string>& parts) {
  const std::string expert = module.substr(0, module.rfind('.') + 1);
  if (module.ends_with(model::kExpertOut)) return {expert + parts[2] + ".weight"};
  return {expert + parts[0] + ".weight", expert + parts[1] + ".weight"};
}

LazyTensor expert_in(const LazyTensor& stack, int64_t expert, bool is_transposed) {
  if (stack.shape.empty()) return stack;
  // Not a view, which would share the stack's version and could not be given other storage.
  if (!is_transposed && stack.is_made) return LazyTensor::of(stack.make()[expert].variable_data());
  const auto make = [stack, expert, is_transposed] {
    const Tensor all = stack.make();
    Tensor own =
        (is_transposed ? all[expert].t() : all[expert]).clone(at::MemoryFormat::Contiguous);
    model::evict(all);
    return own;
  };
  return {
      {stack.shape[is_transposed ? 2 : 1], stack.shape[is_transposed ? 1 : 2]}, stack.type, make};
}

void unstack(const model::Architecture& architecture, const std::string& name, LazyTensors& tensors,
             const std::string& origin) {
  const auto entry = tensors.extract(name);
  if (!entry) return;
  const LazyTensor& stack = entry.mapped();
  if (stack.make && (stack.shape.size() != 3 || stack.shape[0] != architecture.experts)) {
    throw InputError("{}: {} has the shape {}, but config.json has {} experts; make the two agree",
                     origin, name, stack.shape, architecture.experts);
  }
  for (int64_t expert = 0; expert < architecture.experts; ++expert) {
    tensors[model::module_in_stack(name, expert) + ".weight"] =
        expert_in(stack, expert, has_transposed_stacks(architecture));
  }
}

void join_parts(const std::string& module, const std::vector<std::string>& parts,
                LazyTensors& tensors, const std::string& origin) {
  const std::vector<std::string> names = parts_of(module, parts);
  if (!std::ranges::all_of(names, [&](const auto& name) { return tensors.contains(name); })) return;
  LazyTensor whole = tensors.extract(names[0]).mapped();
  const auto up = names.size() > 1 ? tensors.extract(names[1]) : LazyTensors::node_type();
  if (up && !whole.shape.empty()) {
    if (up.mapped().shape != whole.shape || up.mapped().type != whole.type) {
      throw InputError("{}: {} and {} differ in shape or type; save the model again", origin,
                       names[0], names[1]);
    }
    const auto make = [gate = whole.make, other = up.mapped().make] {
      const Tensors halves = {gate(), other()};
      Tensor both = at::cat(halves);
      std::ranges::for_each(halves, model::evict);
      return both;
    };
    whole = {whole.shape, whole.type, make};
    whole.shape[0] *= 2;
  }
  tensors[module + ".weight"] = whole;
}

void store_apart(const std::string& module, const std::vector<std::string>& parts,
                 LazyTensors& weights) {
  LazyTensor whole = weights.extract(module + ".weight").mapped();
  const std::vector<std::string> names = parts_of(module, parts);
  const int64_t count = std::ssize(names);
  whole.shape[0] /= count;
  for (int64_t i = 0; i < count; ++i) {
    weights[names[i]] = {whole.shape, whole.type,
                         [make = whole.make, count, i] { return make().detach().chunk(count)[i]; }};
  }
}

LazyTensor transposed(const LazyTensor& stack) {
  return {{stack.shape[0], stack.shape[2], stack.shape[1]}, stack.type, [make = stack.make] {
            return make().mT().contiguous();
          }};
}

}  // namespace

NamedTensors rename_for_decoder(model::Architecture& architecture, NamedTensors& tensors) {
  const model::ModuleNames& names = architecture.names;
  model::StoredNames& stored = architecture.stored;
  const std::string table = names.body + names.tokens + ".weight";
  if (tensors.contains(name_in_memory(architecture, table))) stored.nests_text_model = false;
  if (tensors.contains("language_model." + table)) stored.nests_text_model = true;
  const bool is_bare_body = tensors.contains(names.tokens + ".weight");
  NamedTensors encoder;
  for (auto& [name, tensor] : std::exchange(tensors, {})) {
    if (is_buffer(name)) continue;
    if (is_of_image_encoder(architecture, name)) {
      encoder[name] = std::move(tensor);
      continue;
    }
    std::string own = model::text_name(name);
    for (const auto& [in_memory, in_files] : stored.renames)
      own = replaced(own, in_files, in_memory);
    if (is_bare_body && !own.starts_with(names.head)) own.insert(0, names.body);
    if (std::ranges::none_of(stored.unused,
                             [&](const auto& start) { return own.starts_with(start); }))
      tensors[own] = std::move(tensor);
  }
  return encoder;
}

void split_experts(const model::Architecture& architecture, LazyTensors& tensors,
                   const std::string& origin) {
  std::vector<std::string> parts = architecture.stored.expert_parts;
  if (parts.empty()) parts = {"gate_proj", "up_proj", "down_proj"};
  for (const std::string& stack : stacks_of(architecture)) {
    for (int64_t expert = 0; expert < architecture.experts; ++expert)
      join_parts(model::module_in_stack(stack, expert), parts, tensors, origin);
    unstack(architecture, stack, tensors, origin);
  }
}

LazyTensors as_in_files(const model::Architecture& architecture, LazyTensors weights) {
  const model::StoredNames& stored = architecture.stored;
  for (const std::string& stack : stacks_of(architecture)) {
    if (stored.expert_parts.empty()) {
      const LazyTensor all = take_stack(architecture, weights, stack, ".weight");
      weights[stack] = has_transposed_stacks(architecture) ? transposed(all) : all;
      continue;
    }
    for (int64_t expert = 0; expert < architecture.experts; ++expert)
      store_apart(model::module_in_stack(stack, expert), stored.expert_parts, weights);
  }
  LazyTensors renamed;
  for (auto& [name, weight] : weights) {
    std::string own = name;
    for (const auto& [in_memory, in_files] : stored.renames)
      own = replaced(own, in_memory, in_files);
    renamed[name_in_files(architecture, own)] = std::move(weight);
  }
  return renamed;
}

}  // namespace hone::formats
