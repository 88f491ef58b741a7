#include "hone/model/lora.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/ops/views.h"
#include "hone/text/pattern.h"

namespace hone::model {
namespace {

constexpr int64_t kHighestRank = 1 << 16;

using config::has_ending;

std::string last_part(const std::string& module) { return module.substr(module.rfind('.') + 1); }

std::vector<std::string> distinct_last_parts(const std::vector<std::string>& modules) {
  std::set<std::string> parts;
  for (const std::string& module : modules) parts.insert(last_part(module));
  return {parts.begin(), parts.end()};
}

std::vector<std::string> select_by_names(const std::vector<std::string>& modules,
                                         const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (std::ranges::any_of(modules,
                            [&](const auto& module) { return has_ending(module, name); })) {
      continue;
    }
    const std::vector<std::string> known = distinct_last_parts(modules);
    const auto near = nearest(name, known);
    throw InputError("model.lora.targets: `{}` matches no linear layer; {}this model has {}", name,
                     near ? fmt::format("did you mean `{}`? ", *near) : "", fmt::join(known, ", "));
  }
  std::vector<std::string> selected = modules;
  std::erase_if(selected, [&](const std::string& module) {
    return std::ranges::none_of(names, [&](const auto& name) { return has_ending(module, name); });
  });
  return selected;
}

std::vector<std::string> select_by_pattern(const std::vector<std::string>& modules,
                                           const std::string& expression) {
  std::vector<std::string> selected = modules;
  try {
    const text::Pattern pattern(fmt::format("\\A(?:{})\\z", expression));
    std::erase_if(selected, [&](const std::string& module) { return !pattern.find(module, 0); });
  } catch (const InputError&) {
    throw InputError(
        "model.lora.targets: `{}` is not a regular expression; correct it or give a list",
        expression);
  }
  if (selected.empty()) {
    throw InputError(
        "model.lora.targets: `{}` matches no linear layer; a lone string is a regular expression "
        "for a whole name such as {}, and a list holds endings such as [{}]",
        expression, modules.front(), last_part(modules.front()));
  }
  return selected;
}

// Uniform; peft's Kaiming initialisation comes to a bound of 1 / sqrt(inputs).
Tensor initial_a(const ops::Linear& layer, const config::Lora& lora, Random random,
                 const Tensor& like) {
  Tensor a = like.new_empty({lora.rank, layer.inputs()}, at::kFloat);
  if (a.is_meta()) return a;
  float* values = ops::floats_of(a);
  const double bound = std::sqrt(lora.init == "he" ? 6 : 1) / std::sqrt(layer.inputs());
  for (int64_t i = 0; i < a.numel(); ++i) {
    values[i] = static_cast<float>((2 * random.uniform(i) - 1) * bound);
  }
  return a;
}

void add_magnitude(const Decoder& decoder, ops::Linear& layer) {
  if (&layer == &decoder.head()) {
    throw InputError("model.lora.dora: DoRA cannot adapt {}; take it out of the targets",
                     decoder.architecture().names.head);
  }
  layer.adapter->magnitude = ops::initial_magnitude(layer);
}

Tensor take_matrix(NamedTensors& tensors, const std::string& name, at::IntArrayRef shape,
                   const std::string& origin) {
  const auto entry = tensors.extract(name);
  if (entry.empty()) throw InputError("{}: {} is missing; save the adapter again", origin, name);
  if (entry.mapped().sizes() != shape) {
    throw InputError("{}: {} has the shape {}, not {}; check the adapter's rank and base model",
                     origin, name, entry.mapped().sizes().vec(), shape.vec());
  }
  return entry.mapped().to(at::kFloat);
}

}  // namespace

std::vector<std::string> select_modules(Decoder& decoder, const config::LoraTargets& targets) {
  std::vector<std::string> modules;
  for (const NamedLinear& linear : decoder.linears()) modules.push_back(linear.name);
  if (!targets.names.empty()) return select_by_names(modules, targets.names);
  if (!targets.all_linear()) return select_by_pattern(modules, targets.pattern);
  modules.pop_back();  // The head.
  return modules;
}

std::vector<std::string> adapted_modules(Decoder& decoder) {
  std::vector<std::string> modules;
  for (const auto& [name, layer] : decoder.linears()) {
    if (layer->adapter) modules.push_back(name);
  }
  return modules;
}

std::vector<std::vector<Parameter>> sharing_adapters(const std::vector<Parameter>& parameters,
                                                     const config::Lora& lora) {
  std::map<std::string, std::vector<Parameter>> by_parent;
  for (const Parameter& parameter : parameters) {
    for (const std::string& module : lora.shared_a) {
      const std::string ending = "." + module + ".lora_A.weight";
      if (parameter.name.ends_with(ending))
        by_parent[parameter.name.substr(0, parameter.name.size() - ending.size())].push_back(
            parameter);
    }
  }
  std::vector<std::vector<Parameter>> groups;
  for (auto& [parent, members] : by_parent) {
    if (members.size() > 1) groups.push_back(std::move(members));
  }
  return groups;
}

void add_adapters(Model& model, const config::Lora& lora, Random random) {
  if (lora.rank > kHighestRank) {
    throw InputError("model.lora.rank: {} is above the limit; use at most {}", lora.rank,
                     kHighestRank);
  }
  const std::vector<std::string> selected = select_modules(model.decoder, lora.targets);
  const Tensor& like = model.decoder.tokens().weight;  // Which is never deferred.
  for (const auto& [name, layer] : model.decoder.linears()) {
    if (std::ranges::find(selected, name) == selected.end()) continue;
    layer->adapter = {initial_a(*layer, lora, random.fork(name), like),
                      like.new_zeros({layer->outputs(), lora.rank}, at::kFloat)};
    if (lora.dora) add_magnitude(model.decoder, *layer);
  }
  const auto groups = sharing_adapters(model.decoder.parameters(), lora);
  if (groups.empty() && !lora.shared_a.empty()) {
    throw InputError(
        "model.lora.shared_a: no two of them are targets side by side; check the names");
  }
  for (const std::vector<Parameter>& group : groups) {
    for (const Parameter& member : group) {
      if (member.value.sizes() != group[0].value.sizes()) {
        throw InputError("model.lora.shared_a: {} has other inputs than {}; remove one",
                         member.name, group[0].name);
      }
      member.value.copy_(group[0].value);
    }
  }
  configure_adapters(model, lora);
}

void add_stored_adapters(Model& model, config::Lora lora, NamedTensors tensors,
                         const std::string& origin) {
  for (const auto& [name, layer] : model.decoder.linears()) {
    const std::string a = name + ".lora_A.weight";
    const std::string b = name + ".lora_B.weight";
    if (!tensors.contains(a) && !tensors.contains(b)) continue;
    const at::Device device = model.decoder.device();
    layer->adapter = {take_matrix(tensors, a, {lora.rank, layer->inputs()}, origin).to(device),
                      take_matrix(tensors, b, {layer->outputs(), lora.rank}, origin).to(device)};
    if (!lora.dora) continue;
    add_magnitude(model.decoder, *layer);
    layer->adapter->magnitude->lengths =
        take_matrix(tensors, name + kMagnitudeSuffix, {layer->outputs()}, origin).to(device);
  }
  if (!tensors.empty()) {
    throw InputError(
        "{}: {} belongs to no linear layer of the base model; check the adapter's base", origin,
        tensors.begin()->first);
  }
  const std::vector<std::string> modules = adapted_modules(model.decoder);
  if (modules.empty()) throw InputError("{}: holds no adapter; save it again", origin);
  lora.targets = {.names = modules};
  configure_adapters(model, lora);
}

void configure_adapters(Model& model, const config::Lora& lora) {
  for (const auto& [name, layer] : model.decoder.linears()) {
    if (!layer->adapter) continue;
    layer->adapter->scale = lora.scale();
    layer->adapter->dropout = lora.dropout;
    layer->adapter->site = Random(0).fork(name).bits(0);
  }
  // Saved adapters name their modules in the shortest list that selects the same ones.
  const std::vector<std::string> modules = adapted_modules(model.decoder);
  const config::LoraTargets brief{.names = distinct_last_parts(modules)};
  model.lora = lora;
  model.lora->targets = select_modules(model.decoder, brief) == modules
                            ? brief
                            : config::LoraTargets{.names = modules};
}

}  // namespace hone::model
