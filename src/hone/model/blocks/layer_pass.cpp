#include "hone/model/blocks/layer_pass.h"

namespace hone::model {

std::function<Tensor()> LayerPass::remaker(std::function<Tensor()> make) const {
  return remakes_activations(batch.architecture) ? std::move(make) : nullptr;
}

std::function<Tensor()> Branch::input() const {
  return [context = context(), source = x, layer = norm] {
    return layer.weight.defined() ? ops::norm(context, source, layer) : source;
  };
}

Tensors Branch::project(std::span<const ops::Linear> layers) const {
  if (!norm.weight.defined() || !residual.is_same(x)) {
    const auto normed = input();
    return ops::linear(context(), normed(), layers, {pass.remaker(normed)});
  }
  Tensors outputs =
      ops::normed_linear(context(), x, norm, layers, remakes_activations(architecture()));
  residual = outputs.back();
  outputs.pop_back();
  return outputs;
}

Tensor Branch::add(const Tensor& result) const {
  Tensor y = out_norm.weight.defined() ? ops::norm(context(), result, out_norm) : result;
  if (!residual.defined()) return y;
  return residual.add(ops::dropout(context(), y, pass.batch.options.dropout.residual, site),
                      architecture().residual_scale);
}

bool Branch::only_adds() const {
  return !out_norm.weight.defined() && !context().drops(pass.batch.options.dropout.residual) &&
         architecture().residual_scale == 1;
}

Tensor Branch::add_projected(const Tensor& y, const ops::Linear& projection,
                             std::function<Tensor()> remake) const {
  if (!only_adds()) return add(ops::linear(context(), y, projection, {}, {std::move(remake)}));
  return ops::linear(context(), y, projection, residual, {std::move(remake), is_unread()});
}

Tensor Branch::add_activated(const Tensor& y, const Tensor& up,
                             const ops::Linear& projection) const {
  const ops::Activated activated{architecture().activation, y, up,
                                 remakes_activations(architecture())};
  if (!only_adds()) return add(ops::activated_linear(context(), activated, projection, {}, false));
  return ops::activated_linear(context(), activated, projection, residual, is_unread());
}

}  // namespace hone::model
