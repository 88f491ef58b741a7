#include "hone/train/optim/optimizer.h"

#include <c10/util/accumulate.h>
#include <fmt/ranges.h>

#include <set>

#include "hone/base/profile.h"
#include "hone/model/sharding.h"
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
  const double rate = own.learning_rate.value_or(config.learning_rate) * own.rate_factor;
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

Optimizer::Optimizer(const config::Optimizer& config, const Parameters& parameters,
                     const model::Sharding* sharding)
    : config_(config), groups_(make_groups(config, parameters)), sharding_(sharding) {
  for (const model::Parameter& parameter : parameters) {
    const Tensor& piece = parameter.value;
    const UpdateRule& rule = rule_of(parameter);
    NamedTensors& state = states_[parameter.name];
    if (sharding == nullptr) {
      state = rule.make_state(config, piece);
      continue;
    }
    // State with a value for each weight lies where the weight does.
    const parallel::Placement* placement = sharding->placement_of(parameter.name);
    for (const auto& [slot, whole] :
         rule.make_state(config, piece.new_empty(placement->shape, at::kMeta))) {
      const bool follows = whole.sizes() == placement->shape;
      state[slot] = piece.new_zeros(follows ? piece.sizes() : whole.sizes(), whole.scalar_type());
      if (follows) placements_[fmt::format("{}.{}", parameter.name, slot)] = placement;
    }
  }
  if (sharding != nullptr) stack_as_weights(parameters);
}

const UpdateRule& Optimizer::rule_of(const model::Parameter& parameter) const {
  const at::IntArrayRef shape = sharding_ != nullptr
                                    ? sharding_->placement_of(parameter.name)->shape
                                    : parameter.value.sizes();
  return rule_for(config_, parameter, c10::multiply_integers(shape));
}

void Optimizer::stack_as_weights(const Parameters& parameters) const {
  NamedTensors gradients;
  std::set<std::string> slots;
  for (const model::Parameter& parameter : parameters) {
    gradients[parameter.name] = ops::gradient_of(parameter.value);
    for (const auto& [slot, values] : states_.at(parameter.name)) {
      if (values.is_floating_point()) slots.insert(slot);
    }
  }
  sharding_->stack_alike([&](const std::string& name) { return gradients[name]; });
  for (const std::string& slot : slots) {
    sharding_->stack_alike([&](const std::string& name) {
      return placements_.contains(fmt::format("{}.{}", name, slot)) ? states_.at(name).at(slot)
                                                                    : Tensor();
    });
  }
}

int64_t Optimizer::state_bytes(const config::Optimizer& config, const Parameters& shapes) {
  int64_t bytes = 0;
  for (const auto& [name, state] : Optimizer(config, shapes).state()) bytes += state.nbytes();
  return bytes;
}

void Optimizer::step(const ops::Context& context, const Update& update) {
  const profile::Zone zone("optimizer");
  const at::NoGradGuard no_graph;
  for (const ParameterGroup& group : groups_) {
    const auto move_of = [&](const Tensor& weight, const Tensor& gradient,
                             const NamedTensors& state) {
      return Move{.context = context,
                  .config = config_,
                  .number = update.number,
                  .rate = group.learning_rate * update.rate_factor,
                  .decay = group.weight_decay,
                  .gradient_scale = update.gradient_scale,
                  .weight = weight,
                  .gradient = gradient,
                  .state = state};
    };
    // Of those whose values move each on its own: the weight, the gradient and the state's slots.
    std::map<const UpdateRule*, std::pair<NamedTensors, std::vector<Tensors>>> elementwise;
    for (const model::Parameter& parameter : group.parameters) {
      const Tensor gradient = ops::gradient_of(parameter.value);
      const NamedTensors& state = states_.at(parameter.name);
      const UpdateRule& rule = rule_of(parameter);
      if (!rule.needs_whole && !config_.max_update_rms) {
        auto& [slots, tuples] = elementwise[&rule];
        slots = state;
        Tensors& tuple = tuples.emplace_back(Tensors{parameter.value, gradient});
        for (const auto& [slot, values] : state) tuple.push_back(values);
      } else if (sharding_ != nullptr && sharding_->placement_of(parameter.name)->is_divided()) {
        apply_to_whole(rule, parameter.name, move_of(parameter.value, gradient, state));
      } else {
        rule.apply(move_of(parameter.value, gradient, state));
      }
    }
    for (auto& [rule, work] : elementwise) {
      auto& [state, tuples] = work;
      for (const Tensors& tuple : context.backend->coalesce(std::move(tuples))) {
        for (size_t place = 2; auto& [slot, values] : state) values = tuple.at(place++);
        rule->apply(move_of(tuple[0], tuple[1], state));
      }
    }
  }
}

// Every process that has a piece computes the whole step, one tensor at a time, and keeps its own.
void Optimizer::apply_to_whole(const UpdateRule& rule, const std::string& parameter,
                               const Move& move) const {
  const parallel::Placement& placement = *sharding_->placement_of(parameter);
  const auto follows = [&](const std::string& slot) {
    return placements_.contains(parameter + "." + slot);
  };
  const Tensor weight = placement.whole(move.weight);
  const Tensor gradient = placement.whole(move.gradient);
  NamedTensors state = move.state;
  for (auto& [slot, values] : state) {
    if (follows(slot)) values = placement.whole(values);
  }
  rule.apply({move.context, move.config, move.number, move.rate, move.decay, move.gradient_scale,
              weight, gradient, state});
  move.weight.copy_(placement.piece(weight));
  for (const auto& [slot, values] : state) {
    if (follows(slot)) move.state.at(slot).copy_(placement.piece(values));
  }
}

const parallel::Placement* Optimizer::placement_of(const std::string& name) const {
  const auto found = placements_.find(name);
  return found == placements_.end() ? nullptr : found->second;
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
