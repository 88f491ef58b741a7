#include "hone/model/blocks/experts.h"

#include <ATen/ops/arange.h>

#include "hone/model/expert_stacks.h"
#include "hone/ops/routing.h"

namespace hone::model {

namespace {

constexpr const char* kRoutedNorm = "pre_feedforward_layernorm_2";
constexpr const char* kRoutedOutNorm = "post_feedforward_layernorm_2";
constexpr const char* kSharedOutNorm = "post_feedforward_layernorm_1";

std::string bias_name(const LayerSpec& layer, const char* module) {
  return fmt::format("{}{}.{}_bias", layer.prefix, layer.a.names.experts, module);
}

// Makes [routes, expert size], from gates and ups side by side.
std::function<Tensor()> activator(const Branch& branch, const Tensor& wide) {
  const Architecture& a = branch.architecture();
  if (a.expert_style != ExpertStyle::kGptOss) {
    return [context = branch.context(), kind = a.activation, halves = wide.chunk(2, 1)] {
      return ops::activate(context, kind, halves[0], halves[1]);
    };
  }
  return [context = branch.context(), wide] {
    constexpr double kLimit = 7;
    constexpr double kSharpness = 1.702;
    const Tensors halves = wide.unflatten(1, {-1, 2}).unbind(2);
    return ops::activate(context, ops::Activation::kSilu,
                         halves[0].clamp_max(kLimit).mul(kSharpness),
                         halves[1].clamp(-kLimit, kLimit).add(1).div(kSharpness));
  };
}

// [tokens, experts]: the gates, and 0 for an expert that is not chosen.
Tensor gates_of_all(const Router::Choice& choice, int64_t experts) {
  const Tensor numbers = at::arange(experts, choice.experts.options());
  return choice.gates.unsqueeze(2).mul(choice.experts.unsqueeze(2).eq(numbers)).sum(1);
}

}  // namespace

Experts::Experts(const Builder& make, const LayerSpec& layer) : router_(make, layer) {
  const auto& [a, kind, prefix] = layer;
  for (int64_t expert = 0; expert < a.experts; ++expert) {
    const std::string own = expert_prefix(a, prefix, expert);
    gate_up_.push_back(make.linear(own + kExpertIn, Matrix::kMlpIn, a.hidden_size,
                                   2 * a.expert_size, /*has_bias=*/false));
    down_.push_back(make.linear(own + kExpertOut, Matrix::kMlpOut, a.expert_size, a.hidden_size,
                                /*has_bias=*/false));
  }
  if (a.expert_style == ExpertStyle::kGptOss) {
    gate_up_bias_ =
        make.floats({bias_name(layer, kExpertIn), {a.experts, 2 * a.expert_size}, Role::kBias});
    down_bias_ =
        make.floats({bias_name(layer, kExpertOut), {a.experts, a.hidden_size}, Role::kBias});
  } else if (a.expert_style == ExpertStyle::kGemma) {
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
  const double usage = static_cast<double>(a.experts_per_token) / a.experts;
  const int64_t size = a.expert_size;
  const std::vector<int64_t> halves =
      a.expert_style == ExpertStyle::kGptOss ? std::vector{2 * size} : std::vector{size, size};
  router_.list(layer, modules);
  for (int64_t expert = 0; expert < a.experts; ++expert) {
    const std::string own = expert_prefix(a, prefix, expert);
    modules.push_back({own + kExpertIn, &gate_up_[expert], {Split::Axis::kOutputs, halves}, usage});
    modules.push_back({own + kExpertOut, &down_[expert], {Split::Axis::kInputs, {size}}, usage});
  }
  modules.insert(modules.end(), {lone_tensor(bias_name(layer, kExpertIn), gate_up_bias_,
                                             Role::kBias, {Split::Axis::kOutputs, halves}),
                                 lone_tensor(bias_name(layer, kExpertOut), down_bias_, Role::kBias),
                                 {prefix + kRoutedNorm, &routed_norm_},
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
  const ops::Routes routes(*context.backend, choice.experts, std::ssize(down_));
  Tensor gates = choice.gates;
  // Under tp each rank has a slice of every expert, so the ranks meet once and not for each expert.
  const ops::TpGroup* group = down_[0].shard ? down_[0].shard->group : nullptr;
  if (group != nullptr) {
    input = ops::copy_to_tp(*group, input);
    gates = ops::copy_to_tp(*group, gates);
  }

  // From here a row is a token at one of its experts. Only `wide` is kept for the backward pass.
  const ops::Context by_route = routes.context_for(context);
  Tensor wide = ops::grouped_linear(by_route, routes.dispatch(input), gate_up_, routes.counts(),
                                    {[routes, normed] { return routes.dispatch(normed()); }});
  if (gate_up_bias_.defined())
    wide = wide.add(gate_up_bias_.index_select(0, routes.sorted(choice.experts).flatten()));
  const auto activated = activator(branch, wide);
  // The gates come before the last product, where the rows are narrower.
  gates = routes.sorted(gates);
  const Tensor outputs = ops::grouped_linear(
      by_route, ops::scale_rows(activated, gates), down_, routes.counts(),
      {[activated, gates] { return activated().mul_(gates); }, branch.is_unread()});
  Tensor y = routes.combine(outputs);
  if (group != nullptr && !branch.is_unread()) y = ops::reduce_from_tp(*group, y);
  if (!down_bias_.defined()) return y;
  return y.add(gates_of_all(choice, std::ssize(down_)).matmul(down_bias_));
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
