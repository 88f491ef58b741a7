#include "hone/train/optim/rules.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "hone/base/error.h"
#include "hone/ops/linear.h"
#include "hone/ops/update.h"

namespace hone::train {
namespace {

Tensor zeros_like(const Tensor& weight) { return weight.new_zeros(weight.sizes()); }

// Unlike Tensor::norm(), this gives the same bits on any number of threads.
double norm_of(const Move& move, const Tensor& values) {
  return std::sqrt(ops::sum_of_squares(move.context, values));
}

double rms_of(const Move& move, const Tensor& values) {
  return norm_of(move, values) / std::sqrt(static_cast<double>(values.numel()));
}

Tensor clipped_gradient(const Move& move) {
  return move.gradient_scale == 1 ? move.gradient : move.gradient.mul_(move.gradient_scale);
}

Tensor gradient_with_l2(const Move& move) {
  const Tensor gradient = clipped_gradient(move);
  return move.decay == 0 ? gradient : gradient.add_(move.weight, move.decay);
}

void decay_weight(const Move& move) {
  if (move.decay != 0) move.weight.mul_(1 - move.rate * move.decay);
}

NamedTensors mean_state(const config::Optimizer& /*config*/, const Tensor& weight) {
  return {{"mean", zeros_like(weight)}};
}

NamedTensors adam_state(const config::Optimizer& /*config*/, const Tensor& weight) {
  return {{"mean", zeros_like(weight)}, {"variance", zeros_like(weight)}};
}

void adamw(const Move& move) {
  const auto [beta1, beta2] = move.config.betas;
  ops::adamw(
      move.context,
      {move.rate, beta1, beta2, move.config.eps, move.decay, move.number, move.gradient_scale},
      move.gradient, move.weight, move.state.at("mean"), move.state.at("variance"));
}

void adam(const Move& move) {
  Move undecayed = move;
  if (move.decay != 0) {
    gradient_with_l2(move);
    undecayed.decay = 0;
    undecayed.gradient_scale = 1;
  }
  adamw(undecayed);
}

NamedTensors sgd_state(const config::Optimizer& config, const Tensor& weight) {
  if (config.momentum == 0) return {};
  return {{"momentum", zeros_like(weight)}};
}

void sgd(const Move& move) {
  Tensor direction = gradient_with_l2(move);
  if (const double momentum = move.config.momentum; momentum != 0) {
    const Tensor velocity = move.state.at("momentum").mul_(momentum).add_(direction);
    direction = move.config.nesterov ? direction.add_(velocity, momentum) : velocity;
  }
  move.weight.add_(direction, -move.rate);
}

NamedTensors rmsprop_state(const config::Optimizer& config, const Tensor& weight) {
  NamedTensors state = sgd_state(config, weight);
  state["variance"] = zeros_like(weight);
  return state;
}

void rmsprop(const Move& move) {
  const config::Optimizer& config = move.config;
  const Tensor gradient = gradient_with_l2(move);
  const Tensor variance = move.state.at("variance").lerp_(gradient.square(), 1 - config.alpha);
  Tensor direction = gradient.div_(variance.sqrt().add_(config.eps));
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
  const Tensor sum = move.state.at("sum_of_squares").add_(gradient.square());
  move.weight.add_(gradient.div_(sum.sqrt().add_(move.config.eps)), -move.rate);
}

void lion(const Move& move) {
  const auto [beta1, beta2] = move.config.betas;
  const Tensor gradient = clipped_gradient(move);
  const Tensor& mean = move.state.at("mean");
  decay_weight(move);
  move.weight.add_(mean.lerp(gradient, 1 - beta1).sign_(), -move.rate);
  mean.lerp_(gradient, 1 - beta2);
}

void lamb(const Move& move) {
  // AdamW at a rate of -1 takes a weight of zero to Adam's direction.
  const Tensor direction = zeros_like(move.weight);
  adamw({move.context, move.config, move.number, -1, 0, move.gradient_scale, direction,
         move.gradient, move.state});
  if (move.decay != 0) direction.add_(move.weight, move.decay);
  const double size = norm_of(move, move.weight);
  const double length = norm_of(move, direction);
  const double trust = size == 0 || length == 0 ? 1 : size / length;
  move.weight.add_(direction, -move.rate * trust);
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
  double rate = move.rate;
  if (move.config.scale_parameter) {
    rate = std::min(rate, 1 / std::sqrt(static_cast<double>(move.number))) *
           std::max(kLeastWeightRms, rms_of(move, move.weight));
  }
  const double least_variance =
      std::max<double>(move.config.eps * move.config.eps, std::numeric_limits<float>::min());
  const Tensor gradient = clipped_gradient(move);
  gradient.div_(adafactor_variance(move, gradient.square()).clamp_min_(least_variance).sqrt_());
  decay_weight(move);
  move.weight.add_(gradient, -rate / std::max(1.0, rms_of(move, gradient)));
}

// Five Newton-Schulz steps, which bring the singular values near 1. The constants are Muon's own.
Tensor orthogonalized(const Move& move, const Tensor& matrix) {
  constexpr double kLinear = 3.4445;
  constexpr double kCubic = -4.775;
  constexpr double kQuintic = 2.0315;
  // fp16 would lose the small entries of a matrix whose norm is 1.
  const bool rounds = move.context.precision == ops::Precision::kBFloat16;
  const ops::Context context{rounds ? ops::Precision::kBFloat16 : ops::Precision::kFloat32,
                             move.context.fused};

  const bool tall = matrix.size(0) > matrix.size(1);
  Tensor x = (tall ? matrix.t() : matrix).div(std::max(norm_of(move, matrix), 1e-7)).contiguous();
  for (int i = 0; i < 5; ++i) {
    Tensor gram = ops::linear(context, x, {.weight = x});
    // The terms nearly cancel, so all must see the same rounding.
    if (rounds) gram = gram.to(at::kBFloat16).to(at::kFloat);
    const Tensor polynomial =
        ops::linear(context, gram, {.weight = gram}).mul_(kQuintic).add_(gram, kCubic);
    polynomial.diagonal().add_(kLinear);
    x = ops::linear(context, polynomial, {.weight = x, .transposed = true});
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
    {"adafactor", adafactor_state, adafactor, true},
    {"adagrad", adagrad_state, adagrad},
    {"lamb", adam_state, lamb, true},
    {"lion", mean_state, lion},
    {"muon", mean_state, muon, true},
    {"rmsprop", rmsprop_state, rmsprop},
});

}  // namespace

const UpdateRule& rule_for(const config::Optimizer& config, const model::Parameter& parameter) {
  std::string_view name = config.name;
  const bool hidden_matrix =
      parameter.role == model::Role::kLinear || parameter.role == model::Role::kAdapter;
  if (name == "muon" && !hidden_matrix) name = "adamw";
  const auto* rule = std::ranges::find(kRules, name, &UpdateRule::name);
  require(rule != kRules.end(), "there is no optimizer named {}", name);
  return *rule;
}

}  // namespace hone::train
