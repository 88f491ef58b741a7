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
  const auto normed = input();
  if (!norm.weight.defined() || !residual.is_same(x))
    return ops::linear(context(), normed(), layers, {pass.remaker(normed)});
  const Tensors both = ops::norm_with_skip(context(), x, norm);
  residual = both[1];
  return ops::linear(context(), both[0], layers, {pass.remaker(normed)});
}

Tensor Branch::add(const Tensor& result) const {
  Tensor y = out_norm.weight.defined() ? ops::norm(context(), result, out_norm) : result;
  if (!residual.defined()) return y;
  return residual.add(ops::dropout(context(), y, pass.batch.options.dropout.residual, site),
                      architecture().residual_scale);
}

Tensor Branch::add_projected(const Tensor& y, const ops::Linear& projection,
                             std::function<Tensor()> remake) const {
  if (!out_norm.weight.defined() && !context().drops(pass.batch.options.dropout.residual) &&
      architecture().residual_scale == 1) {
    return ops::linear(context(), y, projection, residual, {std::move(remake), is_unread()});
  }
  return add(ops::linear(context(), y, projection, {}, {std::move(remake)}));
}

}  // namespace hone::model
