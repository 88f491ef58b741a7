#include "hone/model/blocks/layer_pass.h"

namespace hone::model {

Tensors LayerPass::project(const Tensor& x, const ops::Norm& norm,
                           std::span<const ops::Linear> layers) const {
  const auto normed = [context = batch.context, x, norm] { return ops::norm(context, x, norm); };
  return ops::linear(batch.context, normed(), layers, {remaker(normed)});
}

Tensor LayerPass::add_projected(Branch branch, const Tensor& residual, const Tensor& x,
                                const ops::Linear& projection, const ops::Norm& norm,
                                const ops::RematHints& hints) const {
  const ops::Context& context = batch.context;
  const bool has_norm = norm.weight.defined();
  if (!has_norm && !context.drops(batch.options.dropout.residual) &&
      batch.architecture.residual_scale == 1) {
    return ops::linear(context, x, projection, residual, hints);
  }
  const Tensor y = ops::linear(context, x, projection, {}, {hints.remake_input});
  return add(branch, residual, has_norm ? ops::norm(context, y, norm) : y);
}

Tensor LayerPass::add(Branch branch, const Tensor& residual, const Tensor& y) const {
  const uint64_t site = 2 * index + static_cast<int>(branch);
  return residual.add(ops::dropout(batch.context, y, batch.options.dropout.residual, site),
                      batch.architecture.residual_scale);
}

std::function<Tensor()> LayerPass::remaker(std::function<Tensor()> make) const {
  return remakes_activations(batch.architecture) ? std::move(make) : nullptr;
}

}  // namespace hone::model
