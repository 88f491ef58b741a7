#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include "hone/backends/xla/attention.h"
#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/loops.h"
#include "hone/ops/autograd.h"
#include "hone/ops/host_tensors.h"

// FlashAttention's two passes, as loops whose bounds skip the blocks that no query sees.
namespace hone::backends::xla {
namespace {

// Finite, so that a block in which a query sees nothing gives no NaN. A later block wipes it out.
constexpr double kHiddenScore = -1e30;

// Its tensors are tiles: [blocks, lanes, key heads, rows, width]. A block of queries has a row for
// each token and each head of a group.
class Flash {
 public:
  Flash(ops::Precision precision, const Tensors& inputs, const Reaches& reaches,
        const Tensor& window, const Tensor& noise, const ops::AttentionShape& shape)
      : shape_(shape),
        type_(ops::scalar_type_of(precision)),
        lanes_(reaches.lanes),
        tokens_(reaches.reach.size(1)),
        block_(reaches.block),
        blocks_(reaches.row_starts.size(0)),
        groups_(inputs[1].size(1) / shape.head_size),
        window_(window),
        first_blocks_(
            reaches.row_starts.maximum(reaches.anchors.sub(window).add(1)).div(block_, "trunc")),
        queries_(tiled(inputs[0].detach().to(type_))),
        keys_(tiled(inputs[1].detach().to(type_))),
        values_(tiled(inputs[2].detach().to(type_))) {
    const int64_t sharers = inputs[0].size(1) / inputs[1].size(1);
    const Tensor places = reaches.places.view({-1, 1});
    query_places_ = tiled(places.expand({-1, sharers}), 1, 1);
    key_places_ = tiled(places, 1, 1).transpose(3, 4);
    reach_ = tiled(reaches.reach.view({-1, 1}), 1, 1).transpose(3, 4);
    if (noise.defined()) noise_ = tiled(noise, groups_, 1);
    if (shape.sinks.defined())
      sinks_ = shape.sinks.detach().view({1, groups_, -1, 1}).repeat({1, 1, block_, 1});
  }

  Tensor forward() {
    const Tensors all = scan(blocks_, {}, [&](const Tensor& i, const Tensors&) -> Tensors {
      const Tensor query = tile(queries_, i);
      const Tensor sums =
          query.narrow(3, 0, 1).new_zeros(query.narrow(3, 0, 1).sizes(), at::kFloat);
      const Tensor zeros = query.new_zeros(query.sizes(), at::kFloat);
      const Tensors end = for_seen_blocks(
          i,
          sinks_.defined() ? Tensors{zeros, sums.add(1), sums.add(sinks_)}
                           : Tensors{zeros, sums, sums.add(kHiddenScore)},
          [&](const Tensor& j, const Tensors& so_far) -> Tensors {
            const Tensor scores = masked(scores_of(query, j), i, j);
            const Tensor top = so_far[2].maximum(scores.amax(3, true));
            const Tensor weights = scores.sub(top).exp();
            const Tensor decay = so_far[2].sub(top).exp();
            return {so_far[0].mul(decay).add(times(dropped(weights, i, j), tile(values_, j))),
                    so_far[1].mul(decay).add(weights.sum(3, true)), top};
          });
      return {end[0].div(end[1]).to(type_), end[1].log().add(end[2])};
    });
    outputs_ = all[0];
    log_sums_ = all[1];
    return untiled(outputs_).to(at::kFloat);
  }

  Tensors backward(const Tensor& grad) const {
    const Tensor grads = tiled(grad.to(type_));
    const Tensor zeros = keys_.new_zeros(keys_.sizes(), at::kFloat);
    const Tensors all = scan(blocks_, {zeros, zeros}, [&](const Tensor& i, Tensors sums) {
      const Tensor query = tile(queries_, i);
      const Tensor own = tile(grads, i);
      const Tensor mean = own.to(at::kFloat).mul(tile(outputs_, i)).sum(3, true);
      sums.push_back(query.new_zeros(query.sizes(), at::kFloat));
      return for_seen_blocks(i, sums, [&](const Tensor& j, const Tensors& so_far) -> Tensors {
        const Tensor scores = scores_of(query, j);
        const Tensor weights = masked(scores, i, j).sub(tile(log_sums_, i)).exp();
        Tensor slopes = dropped(times(own, tile(values_, j).mT()), i, j).sub(mean).mul(weights);
        if (shape_.soft_cap > 0)
          slopes = slopes.mul(scores.div(shape_.soft_cap).square().neg().add(1));
        slopes = slopes.mul(shape_.scale);
        const auto added = [&](const Tensor& sum, const Tensor& term) {
          return with_element(sum, j, tile(sum, j).add(term));
        };
        return {added(so_far[0], times(slopes.mT(), query)),
                added(so_far[1], times(dropped(weights, i, j).mT(), own)),
                so_far[2].add(times(slopes, tile(keys_, j)))};
      });
    });
    return {untiled(all[2]), untiled(all[0]), untiled(all[1]), sinks_gradient(grads)};
  }

 private:
  Tensor sinks_gradient(const Tensor& grads) const {
    if (!sinks_.defined()) return {};
    const Tensor means = grads.to(at::kFloat).mul(outputs_).sum(4, true);
    return untiled(sinks_.sub(log_sums_).exp().mul(means)).sum(0).neg();
  }

  // From [lanes * tokens, groups * any number * width].
  Tensor tiled(const Tensor& x, int64_t groups, int64_t width) const {
    Tensor rows = x.view({lanes_, tokens_, -1});
    if (const int64_t spare = blocks_ * block_ - tokens_; spare > 0)
      rows = at::constant_pad_nd(rows, {0, 0, 0, spare});
    return rows.view({lanes_, blocks_, block_, groups, -1, width})
        .permute({1, 0, 3, 2, 4, 5})
        .flatten(3, 4);
  }
  Tensor tiled(const Tensor& x) const { return tiled(x, groups_, shape_.head_size); }

  Tensor untiled(const Tensor& x) const {
    return x.unflatten(3, {block_, -1})
        .permute({1, 0, 3, 2, 4, 5})
        .reshape({lanes_, blocks_ * block_, -1})
        .narrow(1, 0, tokens_)
        .flatten(0, 1);
  }

  static Tensor tile(const Tensor& tiles, const Tensor& i) {
    return by_lanes(element_at(tiles, i), kAny);
  }

  Tensor times(const Tensor& left, const Tensor& right) const {
    return multiply(type_, left, right, at::kFloat);
  }

  Tensors for_seen_blocks(const Tensor& i, const Tensors& carries, const LoopBody& body) const {
    return loop(element_at(first_blocks_, i), i.add(1), carries, body);
  }

  Tensor scores_of(const Tensor& query, const Tensor& j) const {
    return ops::soft_cap(times(query, tile(keys_, j).mT()).mul(shape_.scale), shape_.soft_cap);
  }

  Tensor masked(const Tensor& scores, const Tensor& i, const Tensor& j) const {
    const Tensor rows = at::arange(scores.size(2), i.options()).unsqueeze(1);
    const Positions query{rows.div(scores.size(2) / block_, "trunc").add(i.mul(block_)),
                          tile(query_places_, i)};
    const Positions key{at::arange(block_, i.options()).add(j.mul(block_)), tile(key_places_, j)};
    // Whatever fills up the last block sees only itself.
    const Tensor reach = tile(reach_, j).maximum(key.number.add(1));
    return scores.masked_fill(is_hidden(query, key, reach, window_), kHiddenScore);
  }

  Tensor dropped(const Tensor& x, const Tensor& i, const Tensor& j) const {
    if (!noise_.defined()) return x;
    return x.mul(ops::dropout_mask(tile(noise_, i), tile(key_places_, j), shape_.dropout))
        .div(1 - shape_.dropout);
  }

  ops::AttentionShape shape_;
  at::ScalarType type_;
  int64_t lanes_, tokens_, block_, blocks_, groups_;
  Tensor window_;
  Tensor first_blocks_;  // [blocks]: for each of queries, the first of keys that it may see.
  Tensor queries_, keys_, values_, query_places_, key_places_, reach_, noise_;
  Tensor sinks_;  // [1, key heads, rows, 1], or undefined.
  Tensor outputs_, log_sums_;
};

}  // namespace

Tensor flash_attention(ops::Precision precision, const Tensors& inputs, const Reaches& reaches,
                       const Tensor& window, const Tensor& noise,
                       const ops::AttentionShape& shape) {
  const auto flash = std::make_shared<Flash>(precision, inputs, reaches, window, noise, shape);
  return ops::with_backward({flash->forward()}, {inputs[0], inputs[1], inputs[2], shape.sinks}, {},
                            [flash](const Tensors& grads) { return flash->backward(grads[0]); })[0];
}

}  // namespace hone::backends::xla
