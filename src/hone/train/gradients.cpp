#include "hone/train/gradients.h"

#include <ATen/ops/stack.h>

#include <cmath>
#include <numeric>

#include "hone/base/profile.h"
#include "hone/model/sharding.h"
#include "hone/ops/autograd.h"
#include "hone/ops/update.h"

namespace hone::train {
namespace {

// The trained parameters' gradients, in as few tensors as the back end can give.
Tensors gradients_of(const Run& run, bool only_counted_here = false) {
  std::vector<Tensors> each;
  for (const auto& [name, value, role] : run.trained) {
    if (!only_counted_here || run.counts_here(run.placement_of(name)))
      each.push_back({ops::gradient_of(value)});
  }
  Tensors all;
  for (const Tensors& joined : run.context.backend->coalesce(std::move(each)))
    all.push_back(joined[0]);
  return all;
}

}  // namespace

void zero_gradients(const Run& run) {
  const profile::Zone zone("zeroing gradients");
  for (const Tensor& gradient : gradients_of(run)) gradient.zero_();
}

void reduce_gradients(const Run& run, double loss_scale) {
  if (const auto& sharding = run.model.decoder.sharding) sharding->sum_gradients();
  if (loss_scale == 1) return;
  for (const Tensor& gradient : gradients_of(run)) gradient.div_(loss_scale);
}

GradientNorm::GradientNorm(const Run& run, ops::Readback& readback)
    : mesh_(run.mesh), readback_(readback) {
  Tensors squares;
  for (const Tensor& gradient : gradients_of(run, /*only_counted_here=*/true))
    squares.push_back(ops::sum_of_squares(run.context, gradient));
  if (!squares.empty()) squares_ = readback.add(at::stack(squares));
}

double GradientNorm::value() const {
  const auto squares = squares_ ? readback_[*squares_] : std::span<const double>();
  double sum = std::accumulate(squares.begin(), squares.end(), 0.0);
  mesh_.sum({&sum, 1});
  return std::sqrt(sum);
}

double clip_gradients(const Run& run, double norm) {
  const config::Optimizer& limits = run.config.optimizer;
  const double most = limits.max_grad_norm.value_or(0);
  const double factor = most > 0 ? std::min(1.0, most / (norm + 1e-6)) : 1;  // As in PyTorch.
  if (!limits.max_grad_value) return factor;
  for (const Tensor& gradient : gradients_of(run))
    gradient.mul_(factor).clamp_(-*limits.max_grad_value, *limits.max_grad_value);
  return 1;
}

}  // namespace hone::train
