#include "hone/train/optim/optimizer.h"

#include <fmt/ranges.h>

#include "hone/ops/autograd.h"
#include "hone/train/optim/rules.h"
#include "hone/train/optim/selection.h"

namespace hone::train {
namespace {

using Parameters = std::vector<model::Parameter>;

// Adds the group, or two if the decay passes over some of its parameters.
void add_group(const config::Optimizer& config, const config::OptimizerGroup& own,
               const std::string& name, const Parameters& members,
               std::vector<ParameterGroup>& groups) {
  const double rate = own.learning_rate.value_or(config.learning_rate);
  ParameterGroup decayed{name, rate, own.weight_decay.value_or(config.weight_decay)};
  ParameterGroup spared{name + "/no_decay", rate, 0};
  const bool spares =
      !own.weight_decay && !config.decay_norms_and_biases && config.weight_decay > 0;
  for (const model::Parameter& member : members) {
    const bool small = member.role == model::Role::kNorm || member.role == model::Role::kBias;
    (spares && small ? spared : decayed).parameters.push_back(member);
  }
  for (const ParameterGroup* group : {&decayed, &spared}) {
    if (!group->parameters.empty()) groups.push_back(*group);
  }
}

std::vector<ParameterGroup> make_groups(const config::Optimizer& config,
                                        const Parameters& parameters) {
  Selection selection(parameters, "trained parameter");
  std::vector<Parameters> members;
  members.reserve(config.groups.size());
  for (const config::OptimizerGroup& group : config.groups) {
    const std::string key = fmt::format("optimizer.groups[{}].parameters", members.size());
    members.push_back(selection.take(group.parameters, key));
  }
  std::vector<ParameterGroup> groups;
  add_group(config, {}, "default", selection.rest(), groups);
  for (size_t i = 0; i < members.size(); ++i) {
    const config::OptimizerGroup& own = config.groups[i];
    add_group(config, own, fmt::format("{}", fmt::join(own.parameters, ",")), members[i], groups);
  }
  return groups;
}

}  // namespace

Optimizer::Optimizer(const config::Optimizer& config, const Parameters& parameters)
    : config_(config), groups_(make_groups(config, parameters)) {
  for (const model::Parameter& parameter : parameters) {
    states_[parameter.name] = rule_for(config, parameter).make_state(config, parameter.value);
  }
}

void Optimizer::step(const ops::Context& context, const Update& update) {
  const at::NoGradGuard no_graph;
  for (const ParameterGroup& group : groups_) {
    for (const model::Parameter& parameter : group.parameters) {
      rule_for(config_, parameter)
          .apply({.context = context,
                  .config = config_,
                  .number = update.number,
                  .rate = group.learning_rate * update.rate_factor,
                  .decay = group.weight_decay,
                  .gradient_scale = update.gradient_scale,
                  .weight = parameter.value,
                  .gradient = ops::gradient_of(parameter.value),
                  .state = states_.at(parameter.name)});
    }
  }
}

const std::vector<ParameterGroup>& Optimizer::groups() const { return groups_; }

NamedTensors Optimizer::state() const {
  NamedTensors all;
  for (const auto& [parameter, slots] : states_) {
    for (const auto& [slot, tensor] : slots) all[fmt::format("{}.{}", parameter, slot)] = tensor;
  }
  return all;
}

NamedTensors Optimizer::state_of(const std::string& parameter) const {
  return states_.at(parameter);
}

}  // namespace hone::train
