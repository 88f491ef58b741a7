#include "hone/backends/cpu/kernels/attention.h"

#include <algorithm>

#include "hone/backends/cpu/backend.h"
#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/attention/rounding.h"
#include "hone/backends/cpu/kernels/paged.h"
#include "hone/backends/cpu/views.h"
#include "hone/base/error.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cpu {
namespace {

// Each page is a block of the arena that attention reads in place, in fp32 whatever the precision.
class PagedCache final : public ops::KvCache {
 public:
  explicit PagedCache(const ops::CacheShape& shape)
      : layout_{shape.layers, shape.heads, shape.head_size} {}

  void begin_pass(std::span<const ops::History> histories, bool /*only_stores*/) override {
    histories_ = histories;
  }

  void store(int64_t layer, const Tensor& key, const Tensor& value) override {
    kernels::cpu::store_in_pages({layout_, layer, histories_, pages_}, rows_of(key),
                                 rows_of(value));
  }

  Tensor attend(int64_t layer, const Tensor& query,
                const ops::AttentionShape& shape) const override {
    Tensor out = new_floats_like(query);
    kernels::cpu::paged_attention({layout_, layer, histories_, pages_}, rows_of(query),
                                  {static_cast<float>(shape.scale), shape.window,
                                   static_cast<float>(shape.soft_cap), floats_of(shape.sinks)},
                                  rows_of(out));
    return out;
  }

 private:
  void allocate(int32_t page) override {
    pages_.resize(pages());
    pages_[page] = kernels::arena::buffer<float>(layout_.floats()).release();
    // Products read whole vectors of keys, and stale bits may be denormals, which are slow.
    std::fill_n(pages_[page], layout_.floats(), 0.F);
  }

  void release(int32_t page) override { kernels::arena::release(pages_[page]); }

  kernels::cpu::PageLayout layout_;
  std::vector<float*> pages_;
  std::span<const ops::History> histories_;
};

// The kernel's backward pass then holds as it is. `log_sums` is [heads, queries].
void add_sinks(const Tensor& sinks, const Tensor& out, const Tensor& log_sums) {
  const Tensor totals = log_sums.logaddexp(sinks.detach().unsqueeze(1));
  out.unflatten(1, {sinks.numel(), -1}).mul_(log_sums.sub(totals).exp().t().unsqueeze(2));
  log_sums.copy_(totals);
}

Tensor sinks_gradient(const Tensor& sinks, const Tensor& out, const Tensor& log_sums,
                      const Tensor& out_grad) {
  const Tensor means = out.mul(out_grad).unflatten(1, {sinks.numel(), -1}).sum(2).t();
  return sinks.unsqueeze(1).sub(log_sums).exp().mul(means).sum(1).neg();
}

// The queries, keys and values, for as long as the backward pass needs them. Products in bf16 need
// no more than bf16, at half the memory.
class AttentionInputs {
 public:
  AttentionInputs(const ops::Context& context, const Tensors& inputs, const ops::Segments& segments,
                  const ops::AttentionShape& shape) {
    const kernels::cpu::QueryKeyValue<kernels::Rows> wide{rows_of(inputs[0]), rows_of(inputs[1]),
                                                          rows_of(inputs[2])};
    if (context.precision != ops::Precision::kBFloat16) {
      tensors_ = inputs;
      views_ = {wide.query.matrix(), wide.key.matrix(), wide.value.matrix()};
      return;
    }
    // A cap and a sink see the scores themselves, and not only their differences.
    rounded_ = round_inputs(wide, segments.list, shape.soft_cap == 0 && !shape.sinks.defined());
    views_ = {rounded_.query.matrix(), rounded_.key.matrix(), rounded_.value.matrix()};
  }

  const kernels::cpu::QueryKeyValue<kernels::Matrix>& views() const { return views_; }
  Tensors new_gradients() const {
    Tensors grads;
    for (const kernels::Matrix& view : {views_.query, views_.key, views_.value})
      grads.push_back(new_floats({view.rows, view.cols}));
    return grads;
  }

 private:
  Tensors tensors_;
  kernels::cpu::QueryKeyValue<kernels::cpu::RoundedRows> rounded_;
  kernels::cpu::QueryKeyValue<kernels::Matrix> views_;
};

}  // namespace

Tensor Cpu::attention(const ops::Context& context, const Tensor& query, const Tensor& key,
                      const Tensor& value, const ops::Segments& segments,
                      const ops::AttentionShape& shape) const {
  const int64_t heads = query.size(1) / shape.head_size;
  const Tensor out = new_floats_like(query);
  const Tensor log_sums = new_floats({heads, query.size(0)});
  const bool drops = context.drops(shape.dropout);
  const Tensor keys = drops ? ops::attention_dropout_keys(context, heads, shape) : Tensor();
  const bool has_all_queries = query.size(0) == key.size(0);
  const AttentionInputs inputs(context, {query, key, value}, segments, shape);
  const auto problem = [=, kept = segments.list] {
    return kernels::cpu::Attention{inputs.views(),
                                   kept,
                                   shape.head_size,
                                   static_cast<float>(shape.scale),
                                   context.precision,
                                   rows_of(out),
                                   rows_of(log_sums),
                                   shape.window,
                                   static_cast<float>(shape.soft_cap),
                                   drops ? shape.dropout : 0,
                                   keys_of(keys),
                                   shape.sinks.defined()};
  };
  kernels::cpu::attention(problem());
  if (shape.sinks.defined()) add_sinks(shape.sinks, out, log_sums);
  return ops::with_backward(
      {out}, {query, key, value, shape.sinks}, {}, [=](const Tensors& out_grads) {
        require(has_all_queries, "attention over cached keys has no backward pass");
        Tensors grads = inputs.new_gradients();
        kernels::cpu::attention_backward(problem(), rows_of(out_grads[0]),
                                         {rows_of(grads[0]), rows_of(grads[1]), rows_of(grads[2])});
        grads.push_back(ops::is_trained(shape.sinks)
                            ? sinks_gradient(shape.sinks, out, log_sums, out_grads[0])
                            : Tensor());
        return grads;
      })[0];
}

std::unique_ptr<ops::KvCache> Cpu::make_cache(const ops::Context& /*context*/,
                                              const ops::CacheShape& shape) const {
  return std::make_unique<PagedCache>(shape);
}

}  // namespace hone::backends::cpu
