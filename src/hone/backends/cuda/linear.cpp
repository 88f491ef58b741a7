#include <algorithm>

#include "hone/backends/cuda/blas.h"
#include "hone/backends/cuda/copies.h"
#include "hone/backends/cuda/merged_weights.h"
#include "hone/backends/cuda/spare_columns.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cuda {
namespace {

using ops::gradient_of;
using ops::is_trained;

// Layers that read the same input, as one product in each direction. See Merged.
class MergedLinear {
 public:
  MergedLinear(const Cuda& backend, ops::Context context, std::span<const ops::Linear> layers)
      : backend_(&backend),
        context_(std::move(context)),
        blas_(backend, context_.precision),
        layers_(layers.begin(), layers.end()),
        shape_(layers) {
    for (const ops::Linear& layer : layers) {
      learns_ |= is_trained(layer.weight.values) || layer.adapter;
      if (!layer.adapter) continue;
      drops_ |= context_.drops(layer.adapter->dropout);
      if (!stamp_) stamp_ = layer.adapter->packed_a;  // Which it has once it is frozen.
    }
    if (!stamp_) stamp_ = std::make_shared<char>();
  }

  Tensors forward(const Tensor& x, const Tensor& residual, bool output_unread) {
    wants_x_grad_ = x.requires_grad();
    x_type_ = x.scalar_type();
    const at::NoGradGuard no_graph;
    const Tensor all = matrix();
    const Tensor wide = backend_->spare_columns().widened({&x, 1}, shape_.rank, blas_.type());
    const Tensor input = wide.narrow(1, 0, shape_.inputs);
    const Tensor narrow = wide.slice(1, shape_.inputs);
    if (shape_.rank > 0) project_down(input, shape_.a(all), narrow);
    if (learns_) {
      // Whatever made x may keep it too, and a copy would be a second one.
      const bool keeps_x = x_type_ == blas_.type() && !wide.is_alias_of(x);
      input_ = keeps_x ? x.detach() : input;
      narrow_ = keeps_x ? narrow.clone() : narrow;
    }

    const Tensor y = x.new_empty({x.size(0), shape_.outputs}, context_.activation_type());
    if (!output_unread) blas_.multiply(wide, shape_.forward(all).t(), y);
    Tensors outputs;
    for (size_t i = 0; i < layers_.size(); ++i) {
      outputs.push_back(outputs_of(y, i));
      if (layers_[i].bias.defined()) outputs.back().add_(layers_[i].bias);
    }
    if (!residual.defined()) return outputs;
    const Tensor sum = y.new_empty(y.sizes(), at::kFloat);
    Copies copies(*backend_);
    if (!output_unread) copies.add(sum, y, 1, residual);
    copies.launch();
    return {sum};
  }

  Tensor backward(const Tensors& grads) const {
    const Tensor wide = backend_->spare_columns().widened(grads, shape_.rank, blas_.type());
    const Tensor grad = wide.narrow(1, 0, shape_.outputs);
    const Tensor narrow_grad = wide.slice(1, shape_.outputs);
    for (size_t i = 0; i < layers_.size(); ++i) {
      const auto& [weight, bias, adapter, shard] = layers_[i];
      if (is_trained(bias)) gradient_of(bias).add_(grads[i].sum(0, false, at::kFloat));
      if (is_trained(weight.values))
        blas_.weight_grad(weight, input_, outputs_of(grad, i), gradient_of(weight.values));
    }
    if (!wants_x_grad_ && shape_.rank == 0) return {};
    const Tensor all = matrix();
    if (shape_.rank > 0) {
      blas_.multiply(grad, shape_.b(all), narrow_grad);
      if (learns_) add_adapter_grads(grad, narrow_grad);
    }
    if (!wants_x_grad_) return {};
    if (!drops_) return blas_.product(wide, shape_.backward(all), x_type_);
    Tensor x_grad = blas_.product(grad, shape_.w(all), x_type_);
    for_adapters([&](size_t i, const ops::Adapter& adapter) {
      const Tensor term =
          blas_.product(ranks_of(narrow_grad, 1, i), ranks_of(shape_.a(all), 0, i), x_type_);
      x_grad.add_(ops::adapter_input(context_, term, adapter));
    });
    return x_grad;
  }

 private:
  Tensor matrix() const {
    return backend_->merged_weights().matrix_of(layers_, shape_, blas_.type(), stamp_);
  }

  Tensor outputs_of(const Tensor& all, size_t i, int64_t dim = 1) const {
    return all.narrow(dim, shape_.members[i].first_output, shape_.members[i].outputs);
  }

  Tensor ranks_of(const Tensor& all, int64_t dim, size_t i) const {
    return all.narrow(dim, shape_.members[i].first_rank, shape_.members[i].rank);
  }

  void for_adapters(const std::function<void(size_t, const ops::Adapter&)>& body) const {
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (const auto& adapter = layers_[i].adapter) body(i, *adapter);
    }
  }

  // With dropout, each adapter has an input of its own.
  void project_down(const Tensor& input, const Tensor& a, const Tensor& narrow) const {
    if (!drops_) {
      blas_.multiply(input, a.t(), narrow);
      return;
    }
    narrow.zero_();
    for_adapters([&](size_t i, const ops::Adapter& adapter) {
      blas_.multiply(ops::adapter_input(context_, input, adapter), ranks_of(a, 0, i).t(),
                     ranks_of(narrow, 1, i));
    });
  }

  void add_adapter_grads(const Tensor& grad, const Tensor& narrow_grad) const {
    const Tensor b_grads = blas_.product(grad.t(), narrow_, at::kFloat);
    const Tensor a_grads = drops_ ? Tensor() : blas_.product(narrow_grad.t(), input_, at::kFloat);
    Copies copies(*backend_);
    for_adapters([&](size_t i, const ops::Adapter& adapter) {
      if (is_trained(adapter.b)) {
        const Tensor sum = gradient_of(adapter.b);
        copies.add(sum, ranks_of(outputs_of(b_grads, i, 0), 1, i), adapter.scale, sum);
      }
      if (!is_trained(adapter.a)) return;
      const Tensor sum = gradient_of(adapter.a);
      if (drops_) {
        blas_.multiply(ranks_of(narrow_grad, 1, i).t(),
                       ops::adapter_input(context_, input_, adapter), sum, /*adds=*/true);
      } else {
        copies.add(sum, ranks_of(a_grads, 0, i), 1, sum);
      }
    });
    copies.launch();
  }

  const Cuda* backend_;
  ops::Context context_;
  Blas blas_;
  std::vector<ops::Linear> layers_;
  Merged shape_;
  MergedWeights::Stamp stamp_;
  bool learns_ = false;
  bool drops_ = false;
  bool wants_x_grad_ = false;
  at::ScalarType x_type_ = at::kFloat;
  Tensor input_;   // [rows, in]
  Tensor narrow_;  // [rows, rank]: dropout(x) A^T
};

}  // namespace

Tensors Cuda::affine(const ops::Context& context, const Tensor& x,
                     std::span<const ops::Linear> layers, const Tensor& residual,
                     const ops::RematHints& hints) const {
  MergedLinear merged(*this, context, layers);
  Tensors outputs = merged.forward(x, residual, hints.output_unread);
  return ops::with_backward(
      std::move(outputs), {x, residual}, ops::tensors_of(layers),
      [merged = std::move(merged), adds = is_trained(residual)](const Tensors& grads) -> Tensors {
        return {merged.backward(grads), adds ? grads[0] : Tensor()};
      },
      ops::Gradients::kRowsApart);
}

}  // namespace hone::backends::cuda
