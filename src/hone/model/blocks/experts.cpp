#include "hone/model/blocks/experts.h"

#include <ATen/ops/arange.h>

#include "hone/model/expert_exchange.h"
#include "hone/ops/routing.h"

namespace hone::model {

namespace {

constexpr const char* kRoutedNorm = "pre_feedforward_layernorm_2";
constexpr const char* kRoutedOutNorm = "post_feedforward_layernorm_2";
constexpr const char* kSharedOutNorm = "post_feedforward_layernorm_1";

// [tokens, experts]: the gates, and 0 for an expert that is not chosen.
Tensor gates_of_all(const Router::Choice& choice, int64_t experts) {
  const Tensor numbers = at::arange(experts, choice.experts.options());
  return choice.gates.unsqueeze(2).mul(choice.experts.unsqueeze(2).eq(numbers)).sum(1);
}

}  // namespace

Experts::Experts(const Builder& make, const LayerSpec& layer)
    : router_(make, layer), mlps_(make, layer) {
  const auto& [a, kind, prefix] = layer;
  if (a.expert_style == ExpertStyle::kGemma) {
    routed_norm_ = make.norm(prefix, kRoutedNorm, a.hidden_size);
    routed_out_norm_ = make.norm(prefix, kRoutedOutNorm, a.hidden_size);
    shared_out_norm_ = make.norm(prefix, kSharedOutNorm, a.hidden_size);
  }
  if (a.shared_expert_size > 0) shared_.emplace(make, layer);
  if (!a.names.shared_gate.empty()) {
    shared_gate_ = make.linear(prefix + a.names.shared_gate, Matrix::kMlpIn, a.hidden_size, 1,
                               /*has_bias=*/false);
  }
}

void Experts::list(const LayerSpec& layer, Modules& modules) {
  const auto& [a, kind, prefix] = layer;
  router_.list(layer, modules);
  mlps_.list(layer, modules);
  modules.insert(modules.end(), {{prefix + kRoutedNorm, &routed_norm_},
                                 {prefix + kRoutedOutNorm, &routed_out_norm_},
                                 {prefix + kSharedOutNorm, &shared_out_norm_}});
  if (shared_) shared_->list(layer, modules);
  if (shared_gate_) modules.push_back({prefix + a.names.shared_gate, &*shared_gate_});
}

Tensor Experts::forward(const Branch& branch) const {
  const Branch own{.pass = branch.pass,
                   .x = branch.x,
                   .norm = routed_norm_.weight.defined() ? routed_norm_ : branch.norm,
                   .out_norm = routed_out_norm_,
                   .is_last = branch.is_unread()};
  const Tensor y = own.add(routed(own));
  return branch.add(shared_ ? y.add(shared(branch)) : y);
}

Tensor Experts::shared(const Branch& branch) const {
  const Branch own{.pass = branch.pass,
                   .x = branch.x,
                   .norm = branch.norm,
                   .out_norm = shared_out_norm_,
                   .is_last = branch.is_unread() && !shared_gate_};
  const Tensor y = shared_->forward(own);
  return shared_gate_ ? y.mul(own.project({&*shared_gate_, 1})[0].sigmoid()) : y;
}

Tensor Experts::routed(const Branch& branch) const {
  const ops::Context& context = branch.context();
  const auto normed = branch.input();
  Tensor input = normed();
  const Router::Choice choice = router_.choose(branch, input);
  const ops::Routes routes(*context.backend, choice.experts, mlps_.size());
  Tensor gates = choice.gates;
  // Under tp each rank has a slice of every expert, so the ranks meet once and not for each expert.
  const ops::TpGroup* group = mlps_.tp_group();
  if (group != nullptr) {
    input = ops::copy_to_tp(*group, input);
    gates = ops::copy_to_tp(*group, gates);
  }

  const bool has_biases = mlps_.down_bias().defined();
  const RoutedRows rows{routes.context_for(context),
                        routes.dispatch(input),
                        [routes, normed] { return routes.dispatch(normed()); },
                        routes.sorted(gates),
                        has_biases ? routes.sorted(choice.experts).flatten() : Tensor(),
                        routes.counts()};
  ExpertExchange* exchange = branch.pass.batch.expert_exchange;
  Tensor y = routes.combine(exchange != nullptr
                                ? exchange->forward(branch.pass, mlps_, rows, branch.is_unread())
                                : mlps_.forward(rows, branch.is_unread()));
  if (group != nullptr && !branch.is_unread()) y = ops::reduce_from_tp(*group, y);
  return has_biases ? y.add(gates_of_all(choice, mlps_.size()).matmul(mlps_.down_bias())) : y;
}

int64_t Experts::kept_values(const LayerSpec& layer, Keeping keeping) {
  const Architecture& a = layer.a;
  const int64_t inputs = a.hidden_size + a.experts_per_token * (a.hidden_size + a.expert_size);
  const int64_t wide = a.experts_per_token * 2 * a.expert_size;
  int64_t values = a.experts + wide + (keeping.expert_inputs ? inputs : 0);
  if (a.expert_style == ExpertStyle::kGptOss) values += wide;  // Clamped.
  if (a.expert_style == ExpertStyle::kGemma) values += 3 * a.hidden_size;
  if (a.shared_expert_size > 0) values += Mlp::kept_values(layer, keeping);
  return values + (a.names.shared_gate.empty() ? 0 : a.hidden_size);
}

}  // namespace hone::model
