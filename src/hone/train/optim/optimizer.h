#pragma once

#include <map>
#include <string>
#include <vector>

#include "hone/config/optimizer.h"
#include "hone/model/parameter.h"
#include "hone/ops/context.h"
#include "hone/parallel/placement.h"

namespace hone::model {
class Sharding;
}  // namespace hone::model

namespace hone::train {

struct Move;
struct UpdateRule;

// Parameters that share a rate and a decay.
struct ParameterGroup {
  std::string name;          // "default", or the group's patterns.
  double learning_rate = 0;  // The peak, which the schedule's factor multiplies.
  double weight_decay = 0;
  std::vector<model::Parameter> parameters;
};

struct Update {
  int64_t number = 1;         // Counts updates from 1.
  double rate_factor = 1;     // The schedule's.
  double gradient_scale = 1;  // Clipping's.
};

class Optimizer {
 public:
  // A group that matches no parameter is an InputError. The state is made on each parameter's
  // device, so parameters without storage cost nothing. With `sharding`, they are its pieces.
  Optimizer(const config::Optimizer& config, const std::vector<model::Parameter>& parameters,
            const model::Sharding* sharding = nullptr);
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;

  static int64_t state_bytes(const config::Optimizer& config,
                             const std::vector<model::Parameter>& shapes);

  // Moves each parameter by its gradient, which this may overwrite.
  void step(const ops::Context& context, const Update& update);

  const std::vector<ParameterGroup>& groups() const;

  // All that step() remembers, as "<parameter>.<slot>". The tensors exist from the start and are
  // shared: writing to them restores or masks the state.
  NamedTensors state() const;
  NamedTensors state_of(const std::string& parameter) const;  // By slot.
  // Of a tensor of state(). Null if every process has it whole.
  const parallel::Placement* placement_of(const std::string& name) const;

 private:
  const UpdateRule& rule_of(const model::Parameter& parameter) const;
  // The gradients and the state, where the back end stacks its layers.
  void stack_as_weights(const std::vector<model::Parameter>& parameters) const;
  void apply_to_whole(const UpdateRule& rule, const std::string& parameter, const Move& move) const;

  config::Optimizer config_;
  std::vector<ParameterGroup> groups_;
  std::map<std::string, NamedTensors> states_;
  const model::Sharding* sharding_;
  std::map<std::string, const parallel::Placement*> placements_;
};

}  // namespace hone::train
