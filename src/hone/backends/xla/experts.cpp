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
  // `counts` is [lanes, a lane's experts]. Under `ep`, only some of the rows are counted.
  Tiles(const Xla& backend, const Tensor& counts, int64_t rows, int64_t ep)
      : backend_(&backend),
        lanes_(counts.size(0)),
        ep_(ep),
        // At most a quarter more rows, unless the tiles would then starve a TPU's matrix units.
        size_(
            std::clamp<int64_t>(std::bit_floor<uint64_t>(rows / ep / counts.numel() / 4), 8, 512)),
        count_(ceil_div(rows / lanes_, size_) + counts.size(1) - (ep == 1 ? 1 : 0)) {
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
    if (ep > 1) needed_ = counts.add(spare).sum(1).amax().div(size_, "trunc").to(at::kInt);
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
  Tensor times(const ops::Context& context, const Tensor& x, const Tensor& weights,
               bool in_int8 = false) const {
    const at::ScalarType type = ops::scalar_type_of(context.precision);
    const auto by_weight = [=, result = context.activation_type()](const Tensor& a,
                                                                   const Tensor& b) {
      return in_int8 ? multiply_in_int8(type, a, b) : multiply(type, a, b, result);
    };
    const auto weight_at = [own = *this, all = of_each_lane(weights.detach())](const Tensor& i) {
      const Tensor experts = element_at(own.experts_, i);
      if (own.ep_ == 1) return by_lanes(all.index_select(0, experts), kAny);
      const Value rows = hlo::gather_rows(value_of(all), value_of(experts.unsqueeze(1)), true);
      return by_lanes(tensor_of(rows).squeeze(1), kAny);
    };
    const auto tile = [](const Tensor& all, const Tensor& i) {
      return by_lanes(element_at(all, i), kAny);
    };
    const Tensor input = x.detach();
    const auto backward = [=, own = *this, shape = weights.sizes().vec(),
                           is_trained = weights.requires_grad()](const Tensors& grads) -> Tensors {
      Tensors sums;  // Of each lane's own.
      if (is_trained)
        sums = {input.new_zeros({own.lanes_, shape[0] / own.ep_, shape[1], shape[2]})};
      const Tensors ends = scan(
          own.count_, sums,
          [&](const Tensor& i, Tensors so_far) {
            const Tensor grad = tile(grads[0], i);
            for (Tensor& sum : so_far) {
              const Tensor term =
                  multiply(type, grad.mT(), tile(input, i), at::kFloat).unsqueeze(1);
              sum = by_lanes(tensor_of(hlo::scatter_rows(
                                 value_of(sum), value_of(element_at(own.experts_, i).unsqueeze(1)),
                                 value_of(term), /*adds=*/true, /*batched=*/true)),
                             kAny);
            }
            so_far.push_back(by_weight(grad, weight_at(i)));
            return so_far;
          },
          own.needed_);
      return {ends.back(),
              is_trained ? ends[0].view({-1, shape[0], shape[1], shape[2]}).sum(0) : Tensor()};
    };
    const Tensors out = scan(
        count_, {},
        [&](const Tensor& i, const Tensors&) -> Tensors {
          return {by_weight(tile(input, i), weight_at(i).mT())};
        },
        needed_);
    return ops::with_backward(out, {x, weights}, {}, backward)[0];
  }

 private:
  // Under ep, as [lanes, a lane's experts, out, in]. No value moves for it.
  Tensor of_each_lane(const Tensor& weights) const {
    if (ep_ == 1) return weights;
    return by_lanes(
        weights.unflatten(0, {ep_, -1}).expand({lanes_ / ep_, -1, -1, -1, -1}).flatten(0, 1), kAny);
  }

  const Xla* backend_;
  int64_t lanes_, ep_, size_, count_;
  Tensor needed_;   // Under ep: the tiles of the lane that has most.
  Tensor experts_;  // [tiles, lanes]
  Tensor rows_;     // [lanes * tiles * size]: the row in each slot.
  Tensor slots_;    // [rows]
};

// [experts, out, in] with whole experts on the lanes that have them. Each matrix is stored divided
// along ep, as along fsdp, so it gets there by an all-to-all.
Tensor stack_along_ep(ops::Precision precision, const Tensors& matrices) {
  Layout stored = cell_of(matrices[0]).layout;
  stored.resize(2);
  const Layout exchanged = {kEp, stored[0] & ~kEp, stored[1] & ~kEp};
  const Layout gathered = {kEp, stored[0] & kTp, stored[1] & kTp};
  const std::array<Layout, 3> way = {Layout{0, stored[0], stored[1]}, exchanged, gathered};
  const auto moved = [](Value value, const auto& layouts) {
    for (const Layout& layout : layouts) value = Runtime::get().constrain(value, layout);
    return tensor_of(value, at::kFloat);
  };
  const Tensor all = at::stack(matrices);
  const Value rounded = hlo::convert(value_of(all), ops::scalar_type_of(precision));
  return ops::with_backward({moved(rounded, way)}, {all}, {}, [=](const Tensors& grads) -> Tensors {
    return {moved(value_of(grads[0]), std::array{way[1], way[0]})};
  })[0];
}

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
  const int64_t lanes = by_lane.size(0);
  const int64_t ep = lanes > 1 ? expert_lanes() : 1;
  const auto stacked = [&](const std::function<ops::Weight(const ops::Linear&)>& weight_of) {
    Tensors all;
    for (const ops::Linear& layer : layers) {
      const ops::Weight weight = weight_of(layer);
      if (weight.quantized) {
        all.push_back(dequantize(*weight.quantized, at::kFloat));
      } else {
        all.push_back(ep > 1 ? weight.values : gathered_weight(context.precision, weight.values));
      }
    }
    return ep > 1 ? stack_along_ep(context.precision, all) : at::stack(all);
  };
  // A lane counts no route to another's experts.
  const Tiles tiles(*this, ep > 1 ? by_lane.view({lanes, ep, -1}).sum(1) : by_lane, x.size(0), ep);
  const Tensor input = tiles.tiled(x);
  const bool in_int8 = std::ranges::all_of(
      layers, [&](const ops::Linear& it) { return it.weight.multiplies_in_int8(context); });
  Tensor out = tiles.times(context, input, stacked(&ops::Linear::weight), in_int8);
  if (const auto& adapter = layers[0].adapter) {
    const Tensor a = stacked([](const ops::Linear& it) { return ops::Weight{it.adapter->a}; });
    const Tensor b = stacked([](const ops::Linear& it) { return ops::Weight{it.adapter->b}; });
    out = out.add(tiles.times(context, tiles.times(context, input, a).mul(adapter->scale), b));
  }
  return tiles.untiled(out);
}

}  // namespace hone::backends::xla
