#include "hone/model/blocks/router.h"

#include <ATen/ops/arange.h>

#include <cmath>

#include "hone/ops/autograd.h"

namespace hone::model {

namespace {

constexpr const char* kChoiceBias = "mlp.gate.e_score_correction_bias";
constexpr const char* kInputScale = "router.scale";
constexpr const char* kExpertScales = "router.per_expert_scale";

// The balance loss joins the backward pass here, so a recomputed layer has no second output.
Tensor with_balance_loss(const BatchPass& batch, const Tensor& gates, const Tensor& logits) {
  if (!batch.options.balance_gradient.defined()) return gates;
  Tensor gradient = batch.options.balance_gradient.mul(batch.context.loss_scale).expand_as(logits);
  if (batch.token_mask.defined()) gradient = gradient.mul(batch.token_mask.unsqueeze(1));
  return ops::with_backward(
      {gates}, {gates, logits.softmax(1)}, {},
      [gradient](const Tensors& grads) -> Tensors { return {grads[0], gradient}; })[0];
}

// Rules out the experts of all groups but the best.
Tensor within_best_groups(const Tensor& scores, const Routing& routing) {
  if (routing.chosen_groups == routing.groups) return scores;
  const Tensor by_group = scores.unflatten(1, {routing.groups, -1});
  const Tensor worths = std::get<0>(by_group.topk(routing.is_sigmoid ? 2 : 1, 2)).sum(2);
  const Tensor best = std::get<1>(worths.topk(routing.chosen_groups, 1));
  const Tensor is_best =
      best.unsqueeze(1).eq(at::arange(routing.groups, best.options()).unsqueeze(1));
  return by_group.masked_fill(is_best.any(2, /*keepdim=*/true).logical_not(), -INFINITY).flatten(1);
}

}  // namespace

Router::Router(const Builder& make, const LayerSpec& layer) {
  const auto& [a, kind, prefix] = layer;
  const std::string name = prefix + a.names.router;
  projection_.weight = {make.table(name, a.experts, Role::kRouter)};
  if (a.expert_style == ExpertStyle::kGptOss)
    projection_.bias = make.floats({name + ".bias", {a.experts}, Role::kBias, a.init_deviation});
  if (a.routing.is_sigmoid)
    choice_bias_ = make.vector(prefix + kChoiceBias, a.experts, Role::kBuffer);
  if (a.expert_style != ExpertStyle::kGemma) return;
  input_scale_ = make.vector(prefix + kInputScale, a.hidden_size, Role::kNorm, 1);
  expert_scales_ = make.vector(prefix + kExpertScales, a.experts, Role::kNorm, 1);
}

void Router::list(const LayerSpec& layer, Modules& modules) {
  const auto& [a, kind, prefix] = layer;
  modules.insert(modules.end(),
                 {{.name = prefix + a.names.router, .value = &projection_, .role = Role::kRouter},
                  lone_tensor(prefix + kChoiceBias, choice_bias_, Role::kBuffer),
                  lone_tensor(prefix + kInputScale, input_scale_, Role::kNorm),
                  lone_tensor(prefix + kExpertScales, expert_scales_, Role::kNorm)});
}

// In fp32 under any precision, since rounding would send tokens to other experts.
Tensor Router::logits_of(const Branch& branch, const Tensor& input) const {
  const ops::Context exact = branch.context().exact();
  if (!input_scale_.defined()) return ops::linear(exact, input, projection_, {}, {branch.input()});
  const Architecture& a = branch.architecture();
  const ops::Norm norm{a.norm, a.norm_eps, input_scale_.div(std::sqrt(a.hidden_size))};
  return ops::linear(exact, ops::norm(exact, branch.x, norm), projection_);
}

Router::Choice Router::choose(const Branch& branch, const Tensor& input) const {
  const BatchPass& batch = branch.pass.batch;
  const Routing& routing = batch.architecture.routing;
  const Tensor logits = logits_of(branch, input);  // [tokens, experts]
  const Tensor merits =
      routing.is_sigmoid ? logits.detach().sigmoid().add(choice_bias_) : logits.detach();
  const Tensor experts = std::get<1>(
      within_best_groups(merits, routing).topk(batch.architecture.experts_per_token, 1));

  Tensor gates;
  if (routing.is_sigmoid) {
    gates = logits.gather(1, experts).sigmoid();
    if (routing.normalizes) gates = gates.div(gates.sum(1, true).add(1e-20));
  } else if (routing.spare > 0) {
    gates = logits.softmax(1).gather(1, experts);
    gates = gates.div(gates.sum(1, true).add(routing.spare));
  } else {
    gates = routing.normalizes ? logits.gather(1, experts).softmax(1)
                               : logits.softmax(1).gather(1, experts);
  }
  if (routing.scale != 1) gates = gates.mul(routing.scale);
  if (expert_scales_.defined())
    gates = gates.mul(expert_scales_.expand_as(logits).gather(1, experts));
  if (batch.options.router_stats && !branch.pass.is_recomputed)
    batch.options.router_stats->add(branch.pass.index, experts, logits, batch.token_mask);
  return {experts, with_balance_loss(batch, gates, logits)};
}

}  // namespace hone::model
