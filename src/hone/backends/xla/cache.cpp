#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <bit>

#include "hone/backends/xla/attention.h"
#include "hone/backends/xla/backend.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::xla {
namespace {

// Tables and histories whose sizes are powers of two, so that decoding needs few programs.
class FixedCache final : public ops::KvCache {
 public:
  FixedCache(const ops::Context& context, const ops::CacheShape& shape) : context_(context) {
    const auto options = at::device(kDevice).dtype(ops::scalar_type_of(context.precision));
    for (int64_t i = 0; i < 2 * shape.layers; ++i)
      tables_.push_back(
          at::zeros({kFirstPages * ops::kPageTokens, shape.heads * shape.head_size}, options));
  }

  void begin_pass(std::span<const ops::History> histories, bool only_stores) override {
    histories_ = histories;
    only_stores_ = only_stores;
    while (tables_[0].size(0) <= pages() * ops::kPageTokens) {
      for (Tensor& table : tables_) table = at::constant_pad_nd(table, {0, 0, 0, table.size(0)});
    }
    context_.backend->flush();
  }

  void store(int64_t layer, const Tensor& key, const Tensor& value) override {
    if (layer == 0) place_histories(key.size(0));
    tables_[2 * layer].index_copy_(0, written_, key.to(tables_[0].scalar_type()));
    tables_[2 * layer + 1].index_copy_(0, written_, value.to(tables_[0].scalar_type()));
  }

  Tensor attend(int64_t layer, const Tensor& query,
                const ops::AttentionShape& shape) const override {
    const auto seen = [&](int64_t table) {
      return tables_[table].index_select(0, seen_).unflatten(0, {query.size(0), -1});
    };
    const Tensor keys = seen(2 * layer);
    const Tensor age = lengths_.unsqueeze(1).sub(
        at::arange(keys.size(1), lengths_.options()));  // 1 for the newest.
    const Tensor hidden = shape.window > 0 ? age.le(0).logical_or(age.gt(shape.window)) : age.le(0);
    return masked_attention(context_.precision, {query.unsqueeze(1), keys, seen(2 * layer + 1)},
                            hidden.unsqueeze(1), {}, shape)
        .squeeze(1);
  }

 private:
  static constexpr int64_t kFirstPages = 32;

  // Padding writes and reads the tables' last row, which is in no page.
  void place_histories(int64_t tokens) {
    const auto spare = static_cast<int32_t>(tables_[0].size(0) - 1);
    const int64_t longest = std::ranges::max(histories_, {}, &ops::History::length).length;
    const int64_t width =
        only_stores_ ? 0 : std::bit_ceil<uint64_t>(std::max(longest, ops::kPageTokens));
    std::vector<int32_t> written(tokens, spare);
    std::vector<int32_t> lengths(tokens, 1);
    std::vector<int32_t> seen(tokens * width, spare);
    for (int64_t row = 0; const auto& [parts, length] : histories_) {
      int64_t done = 0;
      for (const ops::PagePart* part = parts.data(); done < length; done += part++->tokens) {
        const int64_t first = part->page * ops::kPageTokens;
        const int64_t count = std::min(length - done, part->tokens);
        if (width > 0)
          std::iota(&seen[row * width + done], &seen[row * width + done] + count, first);
        written[row] = static_cast<int32_t>(first + count - 1);
      }
      lengths[row++] = static_cast<int32_t>(length);
    }
    written_ = context_.backend->upload(ops::index_tensor(written));
    if (only_stores_) return;
    lengths_ = context_.backend->upload(ops::index_tensor(lengths));
    seen_ = context_.backend->upload(ops::index_tensor(seen));
  }

  ops::Context context_;
  Tensors
      tables_;  // Each layer's keys and then its values, as [pages * tokens, heads * head size].
  std::span<const ops::History> histories_;
  bool only_stores_ = false;
  Tensor written_;  // [tokens]: rows of a table.
  Tensor lengths_;  // [tokens]
  Tensor seen_;     // [tokens * the longest history]
};

}  // namespace

std::unique_ptr<ops::KvCache> Xla::make_cache(const ops::Context& context,
                                              const ops::CacheShape& shape) const {
  return std::make_unique<FixedCache>(context, shape);
}

}  // namespace hone::backends::xla
