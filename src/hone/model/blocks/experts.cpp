#include "hone/model/blocks/experts.h"

#include "hone/model/expert_stacks.h"
#include "hone/ops/autograd.h"

namespace hone::model {
namespace {

// The balance loss joins the backward pass here, so a recomputed layer has no second output.
Tensor with_balance_loss(const BatchPass& batch, const Tensor& gates, const Tensor& logits) {
  if (!batch.options.balance_gradient.defined()) return gates;
  Tensor gradient = batch.options.balance_gradient.mul(batch.context.loss_scale).expand_as(logits);
  if (batch.token_mask.defined()) gradient = gradient.mul(batch.token_mask.unsqueeze(1));
  return ops::with_backward(
      {gates}, {gates, logits.softmax(1)}, {},
      [gradient](const Tensors& grads) -> Tensors { return {grads[0], gradient}; })[0];
}

}  // namespace

Experts::Experts(const Builder& make, const std::string& prefix) {
  const Architecture& a = make.architecture();
  const ModuleNames& names = a.names;
  norm_ = make.norm(prefix, names.mlp_norm, a.hidden_size);
  router_ = make.table(prefix + names.router, a.experts, Role::kRouter);
  for (int64_t expert = 0; expert < a.experts; ++expert) {
    const std::string own = expert_prefix(a, prefix, expert);
    gate_up_.push_back(make.linear(own + names.mlp_in[0], Matrix::kMlpIn, a.hidden_size,
                                   2 * a.mlp_size, /*has_bias=*/false));
    down_.push_back(make.linear(own + names.mlp_out, Matrix::kMlpOut, a.mlp_size, a.hidden_size,
                                /*has_bias=*/false));
  }
}

void Experts::list(const Architecture& architecture, const std::string& prefix, Modules& modules) {
  const Architecture& a = architecture;
  const double usage = static_cast<double>(a.experts_per_token) / a.experts;
  modules.push_back({prefix + a.names.mlp_norm, &norm_});
  modules.push_back(
      {.name = prefix + a.names.router + ".weight", .value = &router_, .role = Role::kRouter});
  for (int64_t expert = 0; expert < a.experts; ++expert) {
    const std::string own = expert_prefix(a, prefix, expert);
    modules.push_back({own + a.names.mlp_in[0],
                       &gate_up_[expert],
                       {Split::Axis::kOutputs, {a.mlp_size, a.mlp_size}},
                       usage});
    modules.push_back(
        {own + a.names.mlp_out, &down_[expert], {Split::Axis::kInputs, {a.mlp_size}}, usage});
  }
}

Experts::Choice Experts::route(const LayerPass& pass, const Tensor& normed,
                               const ops::RematHints& hints) const {
  const BatchPass& batch = pass.batch;
  // In fp32 under any precision, since rounding would send tokens to other experts.
  const Tensor logits =  // [tokens, experts]
      ops::linear(batch.context.exact(), normed, ops::Linear{{router_}}, {}, hints);
  const auto [best, experts] = logits.topk(batch.architecture.experts_per_token, 1);
  Choice choice{ops::Routes(*batch.context.backend, experts, batch.architecture.experts),
                with_balance_loss(batch, best.softmax(1), logits)};
  if (batch.options.router_stats && !pass.is_recomputed)
    batch.options.router_stats->add(pass.index, experts, logits, batch.token_mask);
  return choice;
}

Tensor Experts::forward(const LayerPass& pass, const Tensor& x) const {
  const ops::Context& context = pass.batch.context;
  const auto normed = [context, x, norm = norm_] { return ops::norm(context, x, norm); };
  Tensor input = normed();
  Choice choice = route(pass, input, {normed});
  const ops::Routes& routes = choice.routes;
  // Under tp each rank has a slice of every expert, so the ranks meet once and not for each expert.
  const ops::TpGroup* group = down_[0].shard ? down_[0].shard->group : nullptr;
  if (group != nullptr) {
    input = ops::copy_to_tp(*group, input);
    choice.gates = ops::copy_to_tp(*group, choice.gates);
  }

  // From here a row is a token at one of its experts. Only `wide` is kept for the backward pass.
  const ops::Context routed = routes.context_for(context);
  const Tensors wide =  // Each is [routes, mlp size].
      ops::grouped_linear(routed, routes.dispatch(input), gate_up_, routes.counts(),
                          {[routes, normed] { return routes.dispatch(normed()); }})
          .chunk(2, 1);
  const auto activated = [context, kind = pass.batch.architecture.activation, wide] {
    return ops::activate(context, kind, wide[0], wide[1]);
  };
  // The gates come before the last product, where the rows are narrower.
  const Tensor gates = routes.sorted(choice.gates);
  const Tensor outputs = ops::grouped_linear(
      routed, ops::scale_rows(activated, gates), down_, routes.counts(),
      {[activated, gates] { return activated().mul_(gates); }, pass.is_recomputed});

  Tensor y = routes.combine(outputs);  // [tokens, hidden]
  if (group != nullptr && !pass.is_recomputed) y = ops::reduce_from_tp(*group, y);
  return pass.add(LayerPass::Branch::kFeedForward, x, y);
}

int64_t Experts::kept_values(const Architecture& architecture, Keeping keeping) {
  const Architecture& a = architecture;
  const int64_t inputs = a.hidden_size + a.experts_per_token * (a.hidden_size + a.mlp_size);
  return a.hidden_size + a.experts + a.experts_per_token * 2 * a.mlp_size +
         (keeping.inputs ? inputs : 0);
}

}  // namespace hone::model
