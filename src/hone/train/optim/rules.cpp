#include "hone/train/optim/rules.h"

#include <ATen/ops/eye.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "hone/base/error.h"
#include "hone/ops/linear.h"
#include "hone/train/optim/adams.h"
#include "hone/train/optim/moves.h"

namespace hone::train {
namespace {

NamedTensors mean_state(const config::Optimizer& /*config*/, const Tensor& weight) {
  return {{"mean", zeros_like(weight)}};
}

NamedTensors sgd_state(const config::Optimizer& config, const Tensor& weight) {
  if (config.momentum == 0) return {};
  return {{"momentum", zeros_like(weight)}};
}

void sgd(const Move& move) {
  Tensor direction = gradient_with_l2(move);
  if (const double momentum = move.config.momentum; momentum != 0) {
    const Tensor velocity =
        move.state.at("momentum").mul_(momentum).add_(direction, 1 - move.config.dampening);
    direction = move.config.nesterov ? direction.add_(velocity, momentum) : velocity;
  }
  move.weight.add_(direction, -move.rate);
}

NamedTensors rmsprop_state(const config::Optimizer& config, const Tensor& weight) {
  NamedTensors state = sgd_state(config, weight);
  state["variance"] = zeros_like(weight);
  if (config.centered) state["mean"] = zeros_like(weight);
  return state;
}

Tensor root_with_eps(const config::Optimizer& config, const Tensor& squares) {
  return config.eps_under_root ? squares.add(config.eps).sqrt_() : squares.sqrt().add_(config.eps);
}

void rmsprop(const Move& move) {
  const config::Optimizer& config = move.config;
  const Tensor gradient = gradient_with_l2(move);
  Tensor variance = move.state.at("variance").lerp_(gradient.square(), 1 - config.alpha);
  if (config.centered) {
    variance = variance.sub(move.state.at("mean").lerp_(gradient, 1 - config.alpha).square());
  }
  Tensor direction = gradient.div_(root_with_eps(config, variance));
  if (config.momentum != 0) {
    direction = move.state.at("momentum").mul_(config.momentum).add_(direction);
  }
  move.weight.add_(direction, -move.rate);
}

NamedTensors adagrad_state(const config::Optimizer& /*config*/, const Tensor& weight) {
  return {{"sum_of_squares", zeros_like(weight)}};
}

void adagrad(const Move& move) {
  const Tensor gradient = gradient_with_l2(move);
  const Tensor& sum = move.state.at("sum_of_squares");
  if (move.number == 1) sum.fill_(move.config.initial_sum);
  move.weight.add_(gradient.div_(root_with_eps(move.config, sum.add_(gradient.square()))),
                   -move.rate / (1 + (move.number - 1) * move.config.rate_decay));
}

void lion(const Move& move) {
  const auto [beta1, beta2] = move.config.betas;
  const Tensor gradient = clipped_gradient(move);
  const Tensor& mean = move.state.at("mean");
  decay_weight(move);
  move.weight.add_(mean.lerp(gradient, 1 - beta1).sign_(), -move.rate);
  mean.lerp_(gradient, 1 - beta2);
}

NamedTensors adadelta_state(const config::Optimizer& /*config*/, const Tensor& weight) {
  return {{"variance", zeros_like(weight)}, {"step_variance", zeros_like(weight)}};
}

void adadelta(const Move& move) {
  const config::Optimizer& config = move.config;
  const Tensor gradient = gradient_with_l2(move);
  const Tensor variance = move.state.at("variance").lerp_(gradient.square(), 1 - config.alpha);
  const Tensor& steps = move.state.at("step_variance");
  gradient.mul_(steps.add(config.eps).div_(variance.add(config.eps)).sqrt_());
  steps.lerp_(gradient.square(), 1 - config.alpha);
  move.weight.add_(gradient, -move.rate);
}

NamedTensors asgd_state(const config::Optimizer& /*config*/, const Tensor& weight) {
  return {{"next_rate", weight.new_zeros({1, 1, 1})}};  // No weight has this shape.
}

// Without the running average of the weights, which nothing reads.
void asgd(const Move& move) {
  const config::Optimizer& config = move.config;
  const Tensor& next_rate = move.state.at("next_rate");
  if (move.number == 1) next_rate.fill_(move.rate);
  const Tensor rate = next_rate.squeeze().to(at::kDouble);
  const Tensor gradient = gradient_with_l2(move);
  move.weight.mul_(rate.mul(-config.lambda).add(1).to(at::kFloat));
  descend(move, gradient, rate);
  next_rate.fill_(move.rate / std::pow(1 + config.lambda * move.rate * move.number, config.alpha));
}

NamedTensors rprop_state(const config::Optimizer& /*config*/, const Tensor& weight) {
  return {{"last_gradient", zeros_like(weight)}, {"step_size", zeros_like(weight)}};
}

// Only the first step reads the rate.
void rprop(const Move& move) {
  const auto [shrink, grow] = move.config.etas;
  const auto [least, largest] = move.config.step_sizes;
  const Tensor& size = move.state.at("step_size");
  if (move.number == 1) size.fill_(move.rate);
  const Tensor gradient = clipped_gradient(move);
  const Tensor agreement = gradient.mul(move.state.at("last_gradient"));
  const Tensor turned = agreement.lt(0);
  size.mul_(zeros_like(size)
                .fill_(1)
                .masked_fill_(agreement.gt(0), grow)
                .masked_fill_(turned, shrink))
      .clamp_(least, largest);
  move.state.at("last_gradient").copy_(gradient.masked_fill_(turned, 0));
  move.weight.addcmul_(gradient.sign_(), size, -1);
}

NamedTensors adafactor_state(const config::Optimizer& /*config*/, const Tensor& weight) {
  if (weight.dim() != 2) return {{"variance", zeros_like(weight)}};
  return {{"row_variance", weight.new_zeros({weight.size(0), 1})},
          {"column_variance", weight.new_zeros({1, weight.size(1)})}};
}

// Updates the running mean of `squares` and returns a copy, or for a matrix its rank-one estimate.
Tensor adafactor_variance(const Move& move, const Tensor& squares) {
  const double share = std::pow(static_cast<double>(move.number), -0.8);
  if (squares.dim() != 2) return move.state.at("variance").lerp_(squares, share).clone();
  // Threads change the order of ATen's sums; in fp64 that is lost in the rounding to fp32.
  const auto mean = [](const Tensor& wide, int64_t dim) {
    return wide.mean(dim, /*keepdim=*/true).to(at::kFloat);
  };
  const Tensor wide = squares.to(at::kDouble);
  const Tensor rows = move.state.at("row_variance").lerp_(mean(wide, 1), share);
  const Tensor columns = move.state.at("column_variance").lerp_(mean(wide, 0), share);
  return rows.div(mean(rows.to(at::kDouble), 0).clamp_min_(move.config.eps)).mul(columns);
}

void adafactor(const Move& move) {
  constexpr double kLeastWeightRms = 1e-3;  // Lets a weight that starts at zero move.
  const bool is_relative = move.config.scale_parameter && move.config.relative_step;
  Tensor rate = move.weight.new_full(
      {}, is_relative ? std::min(move.rate, 1 / std::sqrt(move.number)) : move.rate, at::kDouble);
  if (move.config.scale_parameter)
    rate = rate.mul(rms_of(move, move.weight).clamp_min(kLeastWeightRms));
  const double least_variance =
      std::max<double>(move.config.eps * move.config.eps, std::numeric_limits<float>::min());
  const Tensor gradient = clipped_gradient(move);
  gradient.div_(adafactor_variance(move, gradient.square()).clamp_min_(least_variance).sqrt_());
  if (move.config.relative_step) {
    decay_weight(move);
  } else if (move.decay != 0) {
    move.weight.mul_(rate.mul(-move.decay).add(1).to(at::kFloat));
  }
  descend(move, gradient, rate.div(rms_of(move, gradient).clamp_min(1)));
}

// Five Newton-Schulz steps, which bring the singular values near 1. The constants are Muon's own.
Tensor orthogonalized(const Move& move, const Tensor& matrix) {
  constexpr double kLinear = 3.4445;
  constexpr double kCubic = -4.775;
  constexpr double kQuintic = 2.0315;
  // fp16 would lose the small entries of a matrix whose norm is 1.
  const bool rounds = move.context.precision == ops::Precision::kBFloat16;
  const ops::Context context{rounds ? ops::Precision::kBFloat16 : ops::Precision::kFloat32,
                             move.context.backend};

  const bool tall = matrix.size(0) > matrix.size(1);
  Tensor x = (tall ? matrix.t() : matrix)
                 .div(norm_of(move, matrix).clamp_min(1e-7).to(at::kFloat))
                 .contiguous();
  for (int i = 0; i < 5; ++i) {
    Tensor gram = ops::linear(context, x, ops::Linear{{x}});
    // The terms nearly cancel, so all must see the same rounding.
    if (rounds) gram = gram.to(at::kBFloat16).to(at::kFloat);
    const Tensor powers =
        ops::linear(context, gram, ops::Linear{{gram}}).mul_(kQuintic).add_(gram, kCubic);
    const Tensor polynomial = powers.add(at::eye(x.size(0), x.options()), kLinear);
    x = ops::linear(context, polynomial, ops::Linear{{x, /*transposed=*/true}});
  }
  return tall ? x.t() : x;
}

void muon(const Move& move) {
  const config::Optimizer& config = move.config;
  const Tensor gradient = clipped_gradient(move);
  const Tensor mean = move.state.at("mean").lerp_(gradient, 1 - config.momentum);
  const Tensor direction = config.nesterov ? gradient.lerp_(mean, config.momentum) : mean;
  const auto rows = static_cast<double>(move.weight.size(0));
  const auto columns = static_cast<double>(move.weight.size(1));
  const double scale = config.rate_scaling == config::MuonScaling::kOriginal
                           ? std::sqrt(std::max(1.0, rows / columns))
                           : 0.2 * std::sqrt(std::max(rows, columns));
  decay_weight(move);
  move.weight.add_(orthogonalized(move, direction).contiguous(), -move.rate * scale);
}

constexpr auto kRules = std::to_array<UpdateRule>({
    {"adamw", adam_state, adamw},
    {"adam", adam_state, adam},
    {"sgd", sgd_state, sgd},
    {"adadelta", adadelta_state, adadelta},
    {"adafactor", adafactor_state, adafactor, true},
    {"adagrad", adagrad_state, adagrad},
    {"adamax", adam_state, adamax},
    {"asgd", asgd_state, asgd},
    {"lamb", adam_state, lamb, true},
    {"lion", mean_state, lion},
    {"muon", mean_state, muon, true},
    {"nadam", adam_state, nadam},
    {"radam", adam_state, radam},
    {"rmsprop", rmsprop_state, rmsprop},
    {"rprop", rprop_state, rprop},
});

}  // namespace

const UpdateRule& rule_for(const config::Optimizer& config, const model::Parameter& parameter,
                           int64_t whole_size) {
  // As in transformers: small tensors would save little, and a table's rare rows would suffer.
  constexpr int64_t kLeastCodedSize = 4096;
  // Its blocks are cut from the whole tensor, so that the mesh does not change them.
  static constexpr UpdateRule kCodedAdamW = {"adamw", coded_adam_state, coded_adamw, true};
  if (config.state_bits == 8 && whole_size >= kLeastCodedSize &&
      parameter.role != model::Role::kEmbedding)
    return kCodedAdamW;
  std::string_view name = config.name;
  const bool hidden_matrix =
      parameter.role == model::Role::kLinear || parameter.role == model::Role::kAdapter;
  if (name == "muon" && !hidden_matrix) name = "adamw";
  const auto* rule = std::ranges::find(kRules, name, &UpdateRule::name);
  require(rule != kRules.end(), "there is no optimizer named {}", name);
  return *rule;
}

}  // namespace hone::train
