#include "hone/model/lora_modules.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/model/adaptation.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/image_encoder.h"

namespace hone::model {
namespace {

using config::has_ending;
using config::Names;

std::string last_part(const std::string& module) { return module.substr(module.rfind('.') + 1); }

std::string module_of(const std::string& parameter) {
  const bool has_part = parameter.ends_with(".weight") || parameter.ends_with(".bias");
  return has_part ? parameter.substr(0, parameter.rfind('.')) : parameter;
}

Names distinct_last_parts(const Names& modules) {
  std::set<std::string> parts;
  for (const std::string& module : modules) parts.insert(last_part(module));
  return {parts.begin(), parts.end()};
}

Names names_in(const std::vector<NamedLinear>& layers) {
  Names names;
  for (const NamedLinear& layer : layers) names.push_back(layer.name);
  return names;
}

Names adaptable(Decoder& decoder) {
  Names names;
  for (const NamedTable& table : decoder.tables()) names.push_back(table.name);
  for (const NamedLinear& linear : decoder.adaptable_linears()) names.push_back(linear.name);
  return names;
}

template <class Test>
Names modules_where(const Architecture& architecture, Names modules, const Test& test) {
  std::erase_if(modules, [&](const std::string& module) {
    return std::ranges::none_of(spellings_of(architecture, module), test);
  });
  return modules;
}

bool has(const Names& names, std::string_view name) { return std::ranges::count(names, name) > 0; }

// The target that a name in a list means among the experts, if that is another. peft reads the
// names of their parts in the files so.
std::optional<std::string> expert_target(const Architecture& a, const std::string& name) {
  if (a.experts == 0 || a.expert_style == ExpertStyle::kGranite) return std::nullopt;
  const Names& parts = a.stored.expert_parts;
  if (name == "gate_proj" || name == "up_proj") return fmt::format("experts.{}", kExpertIn);
  if (!has(parts, name)) return std::nullopt;
  return fmt::format("experts.{}", name == parts.back() ? kExpertOut : kExpertIn);
}

// How many of the targets mean the experts' one matrix for gate and up.
int64_t halves_named(const Architecture& architecture, const config::Lora& lora) {
  return std::ranges::count_if(lora.targets.names, [&](const std::string& name) {
    return expert_target(architecture, name).value_or("").ends_with(kExpertIn);
  });
}

// People keep one list of targets for every model, and peft passes over these where they are fused.
bool is_part_of_fused(const Architecture& a, const std::string& target) {
  if (target == "gate_proj" || target == "up_proj")
    return a.experts > 0 || has_ending(a.names.mlp_in[0], "gate_up_proj");
  return (target == "q_proj" || target == "k_proj" || target == "v_proj") &&
         has_ending(a.names.attention_in[0], "qkv_proj");
}

Names select_by_names(const Architecture& architecture, const Names& modules, const Names& names) {
  const auto means = [&](const std::string& name, const std::string& module) {
    return has_ending(module, name) ||
           has_ending(module, expert_target(architecture, name).value_or(name));
  };
  Names selected = modules_where(architecture, modules, [&](const std::string& module) {
    return std::ranges::any_of(names, [&](const auto& name) { return means(name, module); });
  });
  for (const std::string& name : names) {
    if (!modules_where(architecture, selected, std::bind_front(means, name)).empty()) continue;
    if (!selected.empty() && is_part_of_fused(architecture, name)) continue;
    const Names known = distinct_last_parts(modules);
    const auto near = nearest(name, known);
    throw InputError("model.lora.targets: `{}` matches no layer; {}this model has {}", name,
                     near ? fmt::format("did you mean `{}`? ", *near) : "", fmt::join(known, ", "));
  }
  return selected;
}

// Most of such a model is its experts, so targets that are meant for its MLPs must reach them.
void check_experts(const Architecture& a, const config::Lora& lora, const Names& selected) {
  if (a.experts == 0 || !lora.experts) return;
  if (halves_named(a, lora) == 1) {
    throw InputError(
        "model.lora.targets: each expert's gate and up are one matrix, {}; name both or neither, "
        "or set model.lora.experts to false",
        kExpertIn);
  }
  if (std::ranges::any_of(selected,
                          [&](const auto& name) { return stack_of(a, name).has_value(); }))
    return;
  const auto is_of_mlp = [&](const std::string& name) {
    return last_part(name) == last_part(a.names.mlp_out) ||
           std::ranges::any_of(a.names.mlp_in, [&](const auto& part) {
             return last_part(name) == last_part(part);
           });
  };
  const std::string& pattern = lora.targets.pattern;
  if (std::ranges::none_of(selected, is_of_mlp) && pattern.find("up_proj") == std::string::npos)
    return;
  throw InputError(
      "model.lora.targets: they would miss every expert; add {} and {}, or set model.lora.experts "
      "to false if that is meant",
      kExpertIn, kExpertOut);
}

bool is_router(const Architecture& architecture, const std::string& module) {
  return architecture.experts > 0 && has_ending(module, architecture.names.router);
}

Names select_by_pattern(const Architecture& architecture, const Names& modules,
                        const std::string& expression) {
  Names selected;
  try {
    const text::Pattern pattern(fmt::format("\\A(?:{})\\z", expression));
    selected = modules_where(architecture, modules, [&](const std::string& module) {
      return pattern.find(module, 0).has_value();
    });
  } catch (const InputError&) {
    throw InputError(
        "model.lora.targets: `{}` is not a regular expression; correct it or give a list",
        expression);
  }
  if (selected.empty()) {
    const std::string& example = modules[modules.size() / 2];
    throw InputError(
        "model.lora.targets: `{}` matches no layer; a lone string is a regular expression "
        "for a whole name such as {}, and a list holds endings such as [{}]",
        expression, example, last_part(example));
  }
  return selected;
}

Names in_peft(const Architecture& architecture, Names modules) {
  for (std::string& module : modules) module = name_in_peft(architecture, module);
  return modules;
}

template <class Value>
std::vector<text::Pattern> compile_keys(const config::Named<Value>& values,
                                        const std::string& origin) {
  std::vector<text::Pattern> patterns;
  for (const auto& [key, value] : values) {
    try {
      patterns.push_back(text::Pattern::perl(fmt::format(R"(\A(?:.*\.)?(?:{})\z)", key)));
    } catch (const InputError&) {
      throw InputError("{}: `{}` is not a regular expression; correct it", origin, key);
    }
  }
  return patterns;
}

}  // namespace

Names select_modules(Decoder& decoder, const config::Lora& lora) {
  const Architecture& a = decoder.architecture();
  const config::LoraTargets& targets = lora.targets;
  Names selected;
  if (targets.all_linear()) {
    selected = names_in(decoder.linears());
    selected.pop_back();  // The head.
  } else {
    const Names modules = adaptable(decoder);
    selected = targets.names.empty() ? select_by_pattern(a, modules, targets.pattern)
                                     : select_by_names(a, modules, targets.names);
  }
  std::erase_if(selected, [&](const std::string& module) {
    return is_to_save(a, module, lora.modules_to_save);
  });
  if (selected.empty())
    throw InputError("model.lora.targets: each of them is in modules_to_save; leave one to adapt");
  if (!lora.experts) {
    std::erase_if(selected, [&](const auto& module) { return stack_of(a, module).has_value(); });
    if (selected.empty())
      throw InputError("model.lora.experts: is false, but all targets are experts; remove the key");
  }
  check_experts(a, lora, selected);
  return selected;
}

Names adapted_modules(Decoder& decoder) {
  Names modules;
  for (const auto& [name, table] : decoder.tables()) {
    if (table->adapter) modules.push_back(name);
  }
  for (const auto& [name, layer] : decoder.adaptable_linears()) {
    if (layer->adapter) modules.push_back(name);
  }
  return modules;
}

bool is_to_save(const Architecture& architecture, const std::string& module, const Names& endings,
                Ending kind) {
  const std::string start = kind == Ending::kWholeParts ? "." : "";
  return std::ranges::any_of(spellings_of(architecture, module), [&](const std::string& name) {
    return std::ranges::any_of(endings, [&](const std::string& ending) {
      return ("." + name + ".").find(start + ending + ".") != std::string::npos;
    });
  });
}

Names parameters_to_save(const Decoder& decoder, const Names& endings, Ending kind) {
  const Architecture& a = decoder.architecture();
  Names names;
  for (const Parameter& parameter : decoder.parameters()) {
    if (!is_adaptation(parameter.role)) names.push_back(parameter.name);
  }
  if (a.tied_head) names.insert(names.end() - (a.head_bias ? 1 : 0), a.names.head + ".weight");
  std::erase_if(names, [&](const std::string& name) {
    return !is_to_save(a, module_of(name), endings, kind);
  });
  return names;
}

Names copied_parameters(const Decoder& decoder) {
  Names names;
  for (const Parameter& parameter : decoder.parameters()) {
    if (is_copy(decoder, parameter.name)) names.push_back(parameter.name);
  }
  return names;
}

std::optional<std::string> target_parameter(const Architecture& architecture,
                                            const std::string& module) {
  if (is_router(architecture, module)) return module + ".weight";
  return stack_of(architecture, module);
}

// Last parts alone could also name modules of an image encoder.
Names target_modules_of(Decoder& decoder) {
  const Architecture& a = decoder.architecture();
  Names modules = adapted_modules(decoder);
  std::erase_if(modules, [&](const auto& name) { return target_parameter(a, name).has_value(); });
  const Names brief = distinct_last_parts(modules);
  const bool is_enough =
      a.whole_config.is_null() && select_by_names(a, adaptable(decoder), brief) == modules;
  return is_enough ? brief : in_peft(a, modules);
}

Names target_parameters_of(Decoder& decoder) {
  const Architecture& a = decoder.architecture();
  std::set<std::string> parameters;
  for (const std::string& module : adapted_modules(decoder)) {
    if (const auto parameter = target_parameter(a, module)) parameters.insert(*parameter);
  }
  return in_peft(a, {parameters.begin(), parameters.end()});
}

Names modules_to_save_of(const Decoder& decoder) {
  const Architecture& a = decoder.architecture();
  const Names copies = copied_parameters(decoder);
  Names modules;
  for (const std::string& name : copies) {
    if (modules.empty() || modules.back() != module_of(name)) modules.push_back(module_of(name));
  }
  const Names brief = distinct_last_parts(modules);
  const bool is_enough =
      a.whole_config.is_null() && parameters_to_save(decoder, brief, Ending::kAnyLetters) == copies;
  return is_enough ? brief : in_peft(a, modules);
}

LoraSizes::LoraSizes(config::Lora lora, const Architecture& architecture, std::string prefix)
    : lora_(std::move(lora)),
      architecture_(architecture),
      prefix_(std::move(prefix)),
      ranks_(compile_keys(lora_.rank_pattern, prefix_ + "rank_pattern")),
      alphas_(compile_keys(lora_.alpha_pattern, prefix_ + "alpha_pattern")) {}

std::optional<size_t> LoraSizes::first_match(const std::vector<text::Pattern>& patterns,
                                             const std::string& module) const {
  Names spellings = spellings_of(architecture_, module);
  if (is_router(architecture_, module))
    spellings.push_back(name_in_peft(architecture_, module) + ".weight");
  for (size_t i = 0; i < patterns.size(); ++i) {
    for (const std::string& name : spellings) {
      if (patterns[i].find(name, 0)) return i;
    }
  }
  return std::nullopt;
}

// As in peft, two targets that are one matrix get the ranks of both.
int64_t LoraSizes::targets_in(const std::string& module) const {
  const bool is_fused = module.ends_with(kExpertIn) && stack_of(architecture_, module);
  return is_fused && halves_named(architecture_, lora_) > 1 ? 2 : 1;
}

int64_t LoraSizes::rank(const std::string& module) const {
  const std::optional<size_t> match = first_match(ranks_, module);
  return match ? lora_.rank_pattern[*match].second : lora_.rank * targets_in(module);
}

double LoraSizes::alpha(const std::string& module) const {
  const std::optional<size_t> match = first_match(alphas_, module);
  return match ? lora_.alpha_pattern[*match].second : lora_.resolved_alpha() * targets_in(module);
}

double LoraSizes::scale(const std::string& module) const {
  return config::Lora{.rank = rank(module), .alpha = alpha(module), .rslora = lora_.rslora}.scale();
}

void LoraSizes::refuse_idle_patterns(const Names& modules) const {
  const auto check = [&](const char* key, const auto& values, const auto& patterns) {
    std::set<std::optional<size_t>> used;
    for (const std::string& module : modules) used.insert(first_match(patterns, module));
    for (size_t i = 0; i < values.size(); ++i) {
      if (used.contains(i)) continue;
      throw InputError(
          "{}{}: `{}` is the first match for none of the targets; they have names like {}", prefix_,
          key, values[i].first, modules.back());
    }
  };
  check("rank_pattern", lora_.rank_pattern, ranks_);
  check("alpha_pattern", lora_.alpha_pattern, alphas_);
}

}  // namespace hone::model
