#include "hone/model/lora.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/model/adaptation.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/lora_modules.h"
#include "hone/ops/host_tensors.h"

namespace hone::model {
namespace {

constexpr int64_t kHighestRank = 1 << 16;

// Uniform; peft's Kaiming initialisation comes to a bound of 1 / sqrt(inputs).
Tensor initial_a(const ops::Linear& layer, int64_t rank, const config::Lora& lora, Random random,
                 const Tensor& like) {
  Tensor a = like.new_empty({rank, layer.inputs()}, at::kFloat);
  if (a.is_meta()) return a;
  float* values = ops::floats_of(a);
  const double bound = std::sqrt(lora.init == "he" ? 6 : 1) / std::sqrt(layer.inputs());
  for (int64_t i = 0; i < a.numel(); ++i) {
    values[i] = static_cast<float>((2 * random.uniform(i) - 1) * bound);
  }
  return a;
}

// As in peft, it is A that starts at zero here, and B is standard normal.
ops::EmbeddingAdapter initial_embedding_adapter(const Tensor& table, int64_t rank, double scale,
                                                Random random) {
  const Tensor b = table.new_empty({table.size(1), rank}, at::kFloat);
  if (!b.is_meta()) {
    float* values = ops::floats_of(b);
    for (int64_t i = 0; i < b.numel(); ++i) values[i] = static_cast<float>(random.normal(i));
  }
  return {b.new_zeros({rank, table.size(0)}), b, scale};
}

void add_matrices(Decoder& decoder, const config::Lora& lora, Random random) {
  const std::vector<std::string> selected = select_modules(decoder, lora);
  const LoraSizes sizes(lora, decoder.architecture());
  sizes.refuse_idle_patterns(selected);
  const std::set<std::string> is_target(selected.begin(), selected.end());
  const auto is_selected = [&](const std::string& name, bool has_dora) {
    if (!is_target.contains(name)) return false;
    if (lora.dora && !has_dora) {
      throw InputError("model.lora.dora: DoRA cannot adapt {}; {}", name,
                       stack_of(decoder.architecture(), name) ? "set model.lora.experts to false"
                                                              : "take it out of the targets");
    }
    if (sizes.rank(name) > kHighestRank) {
      throw InputError("model.lora.rank: {} is above the limit; use at most {}", sizes.rank(name),
                       kHighestRank);
    }
    return true;
  };
  for (const auto& [name, table] : decoder.tables()) {
    if (!is_selected(name, /*has_dora=*/false)) continue;
    table->adapter = initial_embedding_adapter(table->weight, sizes.rank(name), sizes.scale(name),
                                               random.fork(name));
  }
  const Tensor& like = decoder.tokens.weight;  // Which is never deferred.
  for (const auto& [name, layer] : decoder.adaptable_linears()) {
    const bool has_dora =
        layer != &decoder.head.projection && !target_parameter(decoder.architecture(), name);
    if (!is_selected(name, has_dora)) continue;
    const int64_t rank = sizes.rank(name);
    layer->adapter = {initial_a(*layer, rank, lora, random.fork(name), like),
                      like.new_zeros({layer->outputs(), rank}, at::kFloat), sizes.scale(name)};
    if (lora.dora) layer->adapter->magnitude = ops::initial_magnitude(layer->weight);
  }
}

// peft matches a list of targets in the same way, but says nothing.
void tell_of_fused_layers(Decoder& decoder, const config::Lora& lora) {
  const ModuleNames& names = decoder.architecture().names;
  const std::vector<std::string> adapted = adapted_modules(decoder);
  const bool is_of_experts = decoder.architecture().experts > 0 && lora.experts;
  for (const auto& [part, module] : {std::pair{"q_proj", names.attention_in[0]},
                                     {"gate_proj", is_of_experts ? kExpertIn : names.mlp_in[0]}}) {
    const std::string& fused = module;
    const auto is_it = [&](const std::string& name) { return name.ends_with(fused); };
    if (config::has_ending(fused, part) || std::ranges::count(lora.targets.names, part) == 0 ||
        std::ranges::any_of(adapted, is_it))
      continue;
    log::info(
        "model.lora.targets: this model has {} only as a part of {}, which is not adapted; "
        "name that, or use all-linear",
        part, fused);
  }
}

}  // namespace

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
  add_matrices(model.decoder, lora, random);
  if (model.decoder.has_storage()) tell_of_fused_layers(model.decoder, lora);
  const auto groups = sharing_adapters(model.decoder.parameters(), lora);
  if (groups.empty() && !lora.shared_a.empty()) {
    throw InputError(
        "model.lora.shared_a: no two of them are targets side by side; check the names");
  }
  for (const std::vector<Parameter>& group : groups) {
    for (const Parameter& member : group) {
      if (member.value.sizes() != group[0].value.sizes()) {
        throw InputError(
            "model.lora.shared_a: {} has other inputs or another rank than {}; remove one",
            member.name, group[0].name);
      }
      member.value.copy_(group[0].value);
    }
  }
  configure_adapters(model, lora);
}

bool has_adapters_of(Model& model, const config::Lora& lora) {
  if (!model.lora || model.stored_adapter || model.lora->dora != lora.dora) return false;
  Decoder& decoder = model.decoder;
  const std::vector<std::string> modules = adapted_modules(decoder);
  const LoraSizes own(*model.lora, decoder.architecture());
  const LoraSizes wanted(lora, decoder.architecture());
  return modules == select_modules(decoder, lora) &&
         copied_parameters(decoder) == parameters_to_save(decoder, lora.modules_to_save) &&
         std::ranges::all_of(modules, [&](const std::string& module) {
           return own.rank(module) == wanted.rank(module) &&
                  own.scale(module) == wanted.scale(module);
         });
}

void configure_adapters(Model& model, const config::Lora& lora) {
  for (const auto& [name, layer] : model.decoder.adaptable_linears()) {
    if (!layer->adapter) continue;
    layer->adapter->dropout = lora.dropout;
    layer->adapter->site = Random(0).fork(name).bits(0);
  }
  model.lora = lora;
}

void add_copies(Decoder& decoder, const config::Lora& lora) {
  for (const std::string& ending : lora.modules_to_save) {
    if (!ending.empty() && !parameters_to_save(decoder, {ending}).empty()) continue;
    const ModuleNames& names = decoder.architecture().names;
    throw InputError(
        "model.lora.modules_to_save: `{}` matches no module; use names such as {}, {} or {}",
        ending, names.tokens, names.final_norm, names.head);
  }
  for (const std::string& name : parameters_to_save(decoder, lora.modules_to_save)) {
    if (stack_of(decoder.architecture(), name)) {
      throw InputError(
          "model.lora.modules_to_save: experts cannot be trained whole beside adapters; put them "
          "in the targets, or train every weight with model.freeze for the rest");
    }
    replace_by_copy(decoder, name);
  }
}

void refuse_quantized_copies(Decoder& decoder, const std::string& origin) {
  for (const auto& [name, layer] : decoder.linears()) {
    if (!layer->weight.quantized || !is_copy(decoder, name + ".weight")) continue;
    throw InputError(
        "{}: {} is quantised, and so cannot be one of modules_to_save; use a base in "
        "which it is plain, as model.quantize.modules can leave it",
        origin, name);
  }
}

}  // namespace hone::model
