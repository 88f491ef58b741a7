#include "hone/tasks/preference_losses.h"

#include <ATen/ops/log_sigmoid.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace hone::tasks {
namespace {

Tensor log_odds(const Answer& answer) {
  return answer.mean().sub(answer.mean().clamp_max(-1e-12).expm1().neg().log());
}

// -log sigmoid(x)
Tensor logistic(const Tensor& x) { return at::log_sigmoid(x).neg(); }

Tensor smoothed(const Tensor& margin, double doubt) {
  return logistic(margin).mul(1 - doubt).add(logistic(margin.neg()), doubt);
}

// Of the losses that read only the lead of the chosen answer's reward.
Tensor loss_of_margin(const config::Dpo& keys, const Tensor& margin) {
  const double doubt = keys.label_smoothing;
  if (keys.loss == "hinge") return margin.neg().add(1).relu();
  // It takes off what flipped labels add, where the plain loss hedges for them.
  if (keys.loss == "robust")
    return logistic(margin).mul(1 - doubt).sub(logistic(margin.neg()), doubt).div(1 - 2 * doubt);
  if (keys.loss == "exo_pair") {
    const auto part = [](const Tensor& x, double share) {
      return x.sigmoid().mul(at::log_sigmoid(x).sub(std::log(share)));
    };
    return part(margin, 1 - doubt).add(part(margin.neg(), doubt));
  }
  if (keys.loss == "discopop") {
    const Tensor blend = margin.div(keys.discopop_tau).sigmoid();
    return logistic(margin).mul(blend.neg().add(1)).add(margin.neg().exp().mul(blend));
  }
  if (keys.loss == "udpo") {
    const double odds = doubt / (1 - doubt);
    const Tensor share = margin.sigmoid().add(margin.neg().sigmoid(), odds);
    return share.log().mul((1 + std::sqrt(odds)) / (std::sqrt(odds) - 1));
  }
  return smoothed(margin, doubt);
}

// Gives each of `own` the value of `others` that has the same rank.
std::vector<double> of_same_rank(const std::vector<double>& own, std::vector<double> others) {
  std::vector<size_t> order(own.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return own[i]; });
  std::ranges::sort(others);
  std::vector<double> matched(own.size());
  for (size_t rank = 0; rank < own.size(); ++rank) matched[order[rank]] = others[rank];
  return matched;
}

}  // namespace

Tensor preference_loss(const config::Dpo& keys, const Answer& chosen, const Answer& rejected) {
  const std::string& name = keys.loss;
  const double beta = keys.beta;
  const double doubt = keys.label_smoothing;
  if (name == "orpo") return logistic(log_odds(chosen).sub(log_odds(rejected))).mul(beta);
  if (name == "simpo")
    return smoothed(chosen.mean().sub(rejected.mean()).mul(beta).sub(keys.margin), doubt);
  if (name == "ipo" || name == "sigmoid_norm") {
    const Tensor lead = chosen.gain().div(chosen.tokens).sub(rejected.gain().div(rejected.tokens));
    return name == "ipo" ? lead.sub(1 / (2 * beta)).square() : logistic(lead.mul(beta));
  }
  if (name == "sppo_hard")
    return chosen.gain().sub(0.5 / beta).square().add(rejected.gain().add(0.5 / beta).square());
  if (name == "aot")
    return smoothed(chosen.sum.sub(rejected.sum).sub(chosen.rival).mul(beta), doubt);
  if (name == "aot_unpaired") {
    // Each comparison stands twice, once with each side's gradient, and counts once.
    const Tensor again = smoothed(rejected.rival.sub(rejected.gain()).mul(beta), doubt);
    return smoothed(chosen.gain().sub(chosen.rival).mul(beta), doubt)
        .add(again.sub(again.detach()));
  }
  const Tensor won = chosen.gain().mul(beta);
  const Tensor lost = rejected.gain().mul(beta);
  if (name == "nca_pair")
    return logistic(won).add(logistic(won.neg()).add(logistic(lost.neg())), 0.5);
  if (name == "bco_pair") return logistic(won).add(logistic(lost.neg()));
  if (name == "apo_zero") return won.neg().sigmoid().add(lost.sigmoid());
  if (name == "apo_down") return won.sigmoid().add(lost.sub(won).sigmoid());
  return loss_of_margin(keys, chosen.gain().sub(rejected.gain()).mul(beta));
}

std::vector<double> rivals_of(const config::Dpo& keys, std::span<const double> sums,
                              std::span<const double> references) {
  const bool is_paired = keys.loss == "aot";
  std::vector<double> left;
  std::vector<double> right;
  for (size_t i = 0; i < sums.size(); i += 2) {
    left.push_back(sums[i] - (is_paired ? sums[i + 1] : references[i]));
    right.push_back((is_paired ? references[i] : sums[i + 1]) - references[i + 1]);
  }
  const std::vector<double> of_left = of_same_rank(left, right);
  const std::vector<double> of_right = of_same_rank(right, left);
  std::vector<double> rivals;
  for (size_t i = 0; i < left.size(); ++i) rivals.insert(rivals.end(), {of_left[i], of_right[i]});
  return rivals;
}

}  // namespace hone::tasks
