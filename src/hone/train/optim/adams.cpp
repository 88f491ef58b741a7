#include "hone/train/optim/adams.h"

#include <algorithm>

#include "hone/ops/moment_levels.h"
#include "hone/train/optim/moves.h"

namespace hone::train {
namespace {

using config::BiasCorrection;

// What is left of a moment's start at zero.
double unbiased_share(double beta, int64_t steps) { return 1 - std::pow(beta, steps); }

// Any way of correcting is that of the moments, with another eps and a factor on the rate.
struct Correction {
  double eps;
  double rate = 1;

  explicit Correction(const Move& move) : eps(move.config.eps) {
    const auto [beta1, beta2] = move.config.betas;
    if (move.config.bias_correction == BiasCorrection::kMoments) return;
    const double root = std::sqrt(unbiased_share(beta2, move.number));
    eps /= root;
    if (move.config.bias_correction == BiasCorrection::kNone)
      rate = unbiased_share(beta1, move.number) / root;
  }
};

ops::AdamWStep step_of(const Move& move) {
  const auto [beta1, beta2] = move.config.betas;
  const Correction correction(move);
  return {move.rate * correction.rate,
          beta1,
          beta2,
          correction.eps,
          move.decay / correction.rate,
          move.number,
          move.gradient_scale};
}

void fused_step(const Move& move) {
  ops::adamw(move.context, step_of(move), move.gradient, move.weight, move.state.at("mean"),
             move.state.at("variance"));
}

void update_moments(const Move& move, const Tensor& gradient) {
  const auto [beta1, beta2] = move.config.betas;
  move.state.at("mean").lerp_(gradient, 1 - beta1);
  move.state.at("variance").lerp_(gradient.square(), 1 - beta2);
}

Tensor deviation_of(const Move& move, const Tensor& variance) {
  return variance.div(unbiased_share(move.config.betas[1], move.number))
      .sqrt_()
      .add_(Correction(move).eps);
}

// Updates the moments, and gives the step at a rate of -1 without decay.
Tensor adam_direction(const Move& move) {
  const config::Optimizer& config = move.config;
  if (!config.amsgrad && !config.nesterov) {
    Tensor direction = zeros_like(move.weight);
    fused_step({move.context, config, move.number, -1, 0, move.gradient_scale, direction,
                move.gradient, move.state});
    return direction;
  }
  const Tensor gradient = clipped_gradient(move);
  update_moments(move, gradient);
  Tensor variance = move.state.at("variance");
  if (config.amsgrad) variance = move.state.at("largest_variance").clamp_min_(variance);
  const double beta = config.betas[0];
  const Tensor& mean = move.state.at("mean");
  const Tensor direction = config.nesterov
                               ? mean.mul(beta / unbiased_share(beta, move.number + 1))
                                     .add_(gradient, (1 - beta) / unbiased_share(beta, move.number))
                               : mean.div(unbiased_share(beta, move.number));
  return direction.div_(deviation_of(move, variance)).mul_(Correction(move).rate);
}

}  // namespace

NamedTensors adam_state(const config::Optimizer& config, const Tensor& weight) {
  NamedTensors state = {{"mean", zeros_like(weight)}, {"variance", zeros_like(weight)}};
  if (config.amsgrad) state["largest_variance"] = zeros_like(weight);
  return state;
}

void adamw(const Move& move) {
  const config::Optimizer& config = move.config;
  // Muon's own momentum is Nesterov's; that of the tensors which it leaves to AdamW is not.
  if (config.name == "muon" || (!config.amsgrad && !config.nesterov && !config.max_update_rms)) {
    fused_step(move);
    return;
  }
  const Tensor direction = adam_direction(move);
  decay_weight(move);
  if (!config.max_update_rms) {
    move.weight.add_(direction, -move.rate);
    return;
  }
  const Tensor excess = rms_of(move, direction).div(*config.max_update_rms).clamp_min(1);
  descend(move, direction, excess.reciprocal().mul(move.rate));
}

NamedTensors coded_adam_state(const config::Optimizer& /*config*/, const Tensor& weight) {
  NamedTensors state;
  for (const std::string moment : {"mean", "variance"}) {
    state[moment + "_codes"] = weight.new_zeros(weight.sizes(), at::kByte);
    state[moment + "_scales"] = weight.new_zeros({ceil_div(weight.numel(), ops::kMomentBlock)});
  }
  return state;
}

void coded_adamw(const Move& move) {
  const auto moment = [&](const std::string& name) {
    return ops::CodedMoment{move.state.at(name + "_codes"), move.state.at(name + "_scales")};
  };
  ops::coded_adamw(move.context, step_of(move), move.gradient, move.weight, moment("mean"),
                   moment("variance"));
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

// Its `variance` is the fading maximum of the gradient's size.
void adamax(const Move& move) {
  const auto [beta1, beta2] = move.config.betas;
  const Tensor gradient = gradient_with_l2(move);
  const Tensor mean = move.state.at("mean").lerp_(gradient, 1 - beta1);
  const Tensor size =
      move.state.at("variance").mul_(beta2).clamp_min_(gradient.abs_().add_(move.config.eps));
  move.weight.addcdiv_(mean, size, -move.rate / unbiased_share(beta1, move.number));
}

void lamb(const Move& move) {
  const Tensor direction = adam_direction(move);
  if (move.decay != 0) direction.add_(move.weight, move.decay);
  const Tensor size =
      norm_of(move, move.weight).clamp_max(move.config.max_weight_norm.value_or(INFINITY));
  const Tensor length = norm_of(move, direction);
  const Tensor trust = size.div(length).masked_fill(size.eq(0).logical_or(length.eq(0)), 1);
  descend(move, direction, trust.mul(move.rate));
}

// As in cerebras-pytorch, which counts this step's momentum twice in the next one's product.
void nadam(const Move& move) {
  const auto momentum = [&](int64_t step) {
    return move.config.betas[0] * (1 - std::pow(0.96, step * move.config.momentum_decay) / 2);
  };
  double product = 1;
  for (int64_t step = 1; step <= move.number && product > 1e-20; ++step) product *= momentum(step);
  const double now = momentum(move.number);
  const double next = momentum(move.number + 1);
  const Tensor gradient = gradient_with_l2(move);
  update_moments(move, gradient);
  gradient.mul_((1 - now) / (1 - product))
      .add_(move.state.at("mean"), next / (1 - product * now * next));
  move.weight.addcdiv_(gradient, deviation_of(move, move.state.at("variance")), -move.rate);
}

void radam(const Move& move) {
  const auto [beta1, beta2] = move.config.betas;
  update_moments(move, gradient_with_l2(move));
  const Tensor& mean = move.state.at("mean");
  const double rate = move.rate / unbiased_share(beta1, move.number);
  // How many gradients the variance averages, now and in the end. Too few are not trusted.
  const double most = 2 / (1 - beta2) - 1;
  const double count =
      most - 2 * move.number * std::pow(beta2, move.number) / unbiased_share(beta2, move.number);
  if (count <= 5) {
    move.weight.add_(mean, -rate);
    return;
  }
  const double rectifier =
      std::sqrt((count - 4) * (count - 2) * most / ((most - 4) * (most - 2) * count));
  move.weight.addcdiv_(mean, deviation_of(move, move.state.at("variance")), -rate * rectifier);
}

}  // namespace hone::train
