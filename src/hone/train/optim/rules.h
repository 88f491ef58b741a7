#pragma once

#include <string_view>

#include "hone/config/optimizer.h"
#include "hone/model/parameter.h"
#include "hone/ops/context.h"

namespace hone::train {

// One parameter's part in an update.
struct Move {
  const ops::Context& context;
  const config::Optimizer& config;
  int64_t number;  // From 1.
  double rate;
  double decay;
  double gradient_scale;
  const Tensor& weight;
  const Tensor& gradient;  // May be overwritten.
  const NamedTensors& state;
};

struct UpdateRule {
  std::string_view name;
  // Zeros, by slot.
  NamedTensors (*make_state)(const config::Optimizer& config, const Tensor& weight);
  void (*apply)(const Move& move);
  // Its step for one value depends on the others, so it cannot work on a piece.
  bool needs_whole = false;
};

// The rule that the optimizer uses for this parameter, which may be a piece of `whole_size` values.
const UpdateRule& rule_for(const config::Optimizer& config, const model::Parameter& parameter,
                           int64_t whole_size);

}  // namespace hone::train
