#include <ATen/ops/arange.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <bit>

#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/hlo.h"
#include "hone/backends/xla/loops.h"
#include "hone/base/integers.h"
#include "hone/ops/autograd.h"
#include "hone/ops/grouped.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::xla {
namespace {

// No shape may depend on the counts. So each expert's rows are filled up to whole tiles, of which a
// lane has as many as any counts could need, and a loop multiplies each by its expert's weight.
class Tiles {
 public:
  // `counts` is [lanes, experts].
  Tiles(const Xla& backend, const Tensor& counts, int64_t rows)
      : backend_(&backend),
        lanes_(counts.size(0)),
        // At most a quarter more rows, unless the tiles would then starve a TPU's matrix units.
        size_(std::clamp<int64_t>(std::bit_floor<uint64_t>(rows / counts.numel() / 4), 8, 512)),
        count_(ceil_div(rows / lanes_, size_) + counts.size(1) - 1) {
    const auto numbers = [&](int64_t count) { return at::arange(count, counts.options()); };
    const Tensor spare = counts.add(size_ - 1).div(size_, "trunc").mul(size_).sub(counts);
    // [lanes, places, experts]: whether each expert ends before a place.
    const auto passed = [](const Tensor& sizes, const Tensor& places) {
      return sizes.cumsum(1).unsqueeze(1).le(places.unsqueeze(1)).to(at::kLong);
    };
    const int64_t each = rows / lanes_;
    const Tensor lane = numbers(lanes_).unsqueeze(1);
    slots_ = passed(counts, numbers(each)).mul(spare.unsqueeze(1)).sum(2).add(numbers(each));
    slots_ = slots_.add(lane.mul(count_ * size_)).flatten();
    const Tensor before = passed(counts.add(spare), numbers(count_).mul(size_));
    experts_ = before.sum(2).clamp_max(counts.size(1) - 1).t();
    rows_ = numbers(count_ * size_)
                .view({count_, size_})
                .sub(before.mul(spare.unsqueeze(1)).sum(2, true));
    rows_ = rows_.flatten(1).clamp(0, each - 1).add(lane.mul(each)).flatten();
  }

  // To [tiles, lanes, size, width], and back. What fills up a tile is any other row.
  Tensor tiled(const Tensor& x) const {
    return backend_->select_rows(x, rows_, lanes_)
        .view({lanes_, count_, size_, -1})
        .transpose(0, 1);
  }
  Tensor untiled(const Tensor& x) const {
    return backend_->select_rows(x.transpose(0, 1).flatten(0, 2), slots_, lanes_);
  }

  // `weights` is [experts, out, in].
  Tensor times(const ops::Context& context, const Tensor& x, const Tensor& weights) const {
    const at::ScalarType type = ops::scalar_type_of(context.precision);
    const at::ScalarType result = context.activation_type();
    const auto weight_at = [experts = experts_, all = weights.detach()](const Tensor& i) {
      return by_lanes(all.index_select(0, element_at(experts, i)), kAny);
    };
    const auto tile = [](const Tensor& all, const Tensor& i) {
      return by_lanes(element_at(all, i), kAny);
    };
    const Tensor input = x.detach();
    const auto backward = [=, own = *this, shape = weights.sizes().vec(),
                           is_trained = weights.requires_grad()](const Tensors& grads) -> Tensors {
      Tensors sums;  // Of each lane's own.
      if (is_trained) sums = {input.new_zeros({own.lanes_, shape[0], shape[1], shape[2]})};
      const Tensors ends = scan(own.count_, sums, [&](const Tensor& i, Tensors so_far) {
        const Tensor grad = tile(grads[0], i);
        for (Tensor& sum : so_far) {
          const Tensor term = multiply(type, grad.mT(), tile(input, i), at::kFloat).unsqueeze(1);
          sum = by_lanes(tensor_of(hlo::scatter_rows(
                             value_of(sum), value_of(element_at(own.experts_, i).unsqueeze(1)),
                             value_of(term), /*adds=*/true, /*batched=*/true)),
                         kAny);
        }
        so_far.push_back(multiply(type, grad, weight_at(i), result));
        return so_far;
      });
      return {ends.back(), is_trained ? ends[0].sum(0) : Tensor()};
    };
    const Tensors out = scan(count_, {}, [&](const Tensor& i, const Tensors&) -> Tensors {
      return {multiply(type, tile(input, i), weight_at(i).mT(), result)};
    });
    return ops::with_backward(out, {x, weights}, {}, backward)[0];
  }

 private:
  const Xla* backend_;
  int64_t lanes_, size_, count_;
  Tensor experts_;  // [tiles, lanes]
  Tensor rows_;     // [lanes * tiles * size]: the row in each slot.
  Tensor slots_;    // [rows]
};

// Every layer takes all the rows, and keeps its own.
Tensor multiply_by_all(const Xla& backend, const ops::Context& context, const Tensor& x,
                       std::span<const ops::Linear> layers, const Tensor& counts) {
  Tensor out = backend.affine(context, x, layers.first(1), {}, {})[0];
  Tensor places = at::arange(x.size(0) / counts.size(0), counts.options());  // In the group.
  for (int64_t i = 1; i < std::ssize(layers); ++i) {
    places = places.sub(counts.narrow(1, i - 1, 1));
    out = backend.affine(context, x, layers.subspan(i, 1), {}, {})[0].where(
        places.ge(0).view({-1, 1}), out);
  }
  return out;
}

}  // namespace

Tensor Xla::grouped_affine(const ops::Context& context, const Tensor& x,
                           std::span<const ops::Linear> layers, const Tensor& counts,
                           const ops::RematHints& /*hints*/) const {
  const Tensor by_lane = counts.view({-1, counts.size(-1)});
  if (!ops::can_be_stacked(context, layers))
    return multiply_by_all(*this, context, x, layers, by_lane);
  const auto stacked = [&](const std::function<ops::Weight(const ops::Linear&)>& weight_of) {
    Tensors all;
    for (const ops::Linear& layer : layers) {
      const ops::Weight weight = weight_of(layer);
      all.push_back(weight.quantized ? dequantize(*weight.quantized, at::kFloat)
                                     : gathered_weight(context.precision, weight.values));
    }
    return at::stack(all);
  };
  const Tiles tiles(*this, by_lane, x.size(0));
  const Tensor input = tiles.tiled(x);
  Tensor out = tiles.times(context, input, stacked(&ops::Linear::weight));
  if (const auto& adapter = layers[0].adapter) {
    const Tensor a = stacked([](const ops::Linear& it) { return ops::Weight{it.adapter->a}; });
    const Tensor b = stacked([](const ops::Linear& it) { return ops::Weight{it.adapter->b}; });
    out = out.add(tiles.times(context, tiles.times(context, input, a).mul(adapter->scale), b));
  }
  return tiles.untiled(out);
}

}  // namespace hone::backends::xla
