#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <bit>

#include "hone/backends/cuda/backend.h"
#include "hone/backends/cuda/launcher.h"
#include "hone/data/lanes.h"
#include "hone/ops/host_tensors.h"

namespace hone::backends::cuda {
namespace {

using kernels::gpu::PagedAttention;
using kernels::gpu::PageUse;

// Each page is a tensor of its own, which attention reads where it lies.
class PagedCache final : public ops::KvCache {
 public:
  PagedCache(const Cuda& backend, ops::Context context, const ops::CacheShape& shape)
      : backend_(backend), context_(std::move(context)), shape_(shape) {}

  void begin_pass(std::span<const ops::History> histories, bool only_stores) override {
    // In few sizes, since decoding has a graph for each.
    size_t most_pages = size_t{4} * PagedAttention::kTilePages;
    for (const ops::History& history : histories)
      most_pages = std::max(most_pages, history.parts.size());
    tokens_ = data::padded_size(std::ssize(histories));
    most_pages_ = only_stores ? 0 : static_cast<int64_t>(std::bit_ceil(most_pages));
    std::vector<PageUse> uses(tokens_ * (1 + most_pages_));
    for (int64_t token = 0; const auto& [parts, length] : histories) {
      PageUse& last = uses[token];
      for (int64_t i = 0; last.before + last.tokens < length; ++i) {
        last.before += last.tokens;
        last.page = static_cast<char*>(stored_[parts[i].page].data_ptr());
        last.tokens = static_cast<int32_t>(std::min(length - last.before, parts[i].tokens));
        if (!only_stores) uses[tokens_ + token * most_pages_ + i] = last;
      }
      ++token;
    }
    const auto bytes = static_cast<int64_t>(uses.size() * sizeof(PageUse));
    uses_ = backend_.upload(at::from_blob(uses.data(), {bytes}, at::kByte));
  }

  void store(int64_t layer, const Tensor& key, const Tensor& value) override {
    Launcher on;
    on.launch(kernels::gpu::PagedStore{on.rows(key), on.rows(value), on.flat<PageUse>(uses_),
                                       place_of(layer), on.width(key.size(1))},
              key.size(0), key.size(1));
  }

  Tensor attend(int64_t layer, const Tensor& query,
                const ops::AttentionShape& shape) const override {
    const auto heads = static_cast<int>(query.size(1) / shape.head_size);
    const int64_t rows = query.size(0) * heads;
    const Tensor out = query.new_empty({rows, shape.head_size}, context_.activation_type());
    // Few sequences leave most of the card idle, unless several blocks share each one's history.
    constexpr int64_t kEnoughBlocks = 1024;
    const auto splits = static_cast<int>(
        std::clamp<int64_t>(kEnoughBlocks / rows, 1, most_pages_ / PagedAttention::kTilePages));
    const Tensor parts =
        splits > 1 ? query.new_empty({rows * splits, shape.head_size}, at::kFloat) : out;
    const Tensor logs = splits > 1 ? parts.new_empty({rows * splits}) : Tensor();
    Launcher on;
    const auto* uses = on.flat<PageUse>(uses_);
    on.launch(PagedAttention{on.rows(query), on.rows(parts), uses, uses + tokens_,
                             static_cast<int>(most_pages_), place_of(layer), heads,
                             static_cast<int>(heads / shape_.heads), on.width(shape.head_size),
                             static_cast<int>(std::min<int64_t>(shape.window, INT32_MAX)),
                             static_cast<float>(shape.scale), static_cast<float>(shape.soft_cap),
                             on.flat<float>(shape.sinks), splits, on.flat<float>(logs)},
              rows * splits, int64_t{PagedAttention::kTile} * kernels::gpu::kWide);
    if (splits > 1) {
      Launcher merge;
      merge.launch(
          kernels::gpu::MergeSplits{merge.rows(parts), merge.rows(out), merge.flat<float>(logs),
                                    splits, merge.width(shape.head_size)},
          rows, shape.head_size);
    }
    return out.view(query.sizes());
  }

  Tensor description_of_pass() const override { return uses_; }

 private:
  kernels::gpu::PageLayer place_of(int64_t layer) const {
    return {layer, stored_[0].stride(2) * stored_[0].element_size(), context_.precision};
  }

  // A page that is released keeps its memory for the next.
  void allocate(int32_t page) override {
    if (page < std::ssize(stored_)) return;
    stored_.push_back(
        at::empty({shape_.layers, 2, ops::kPageTokens, shape_.heads * shape_.head_size},
                  at::device(backend_.device()).dtype(ops::scalar_type_of(context_.precision))));
  }

  const Cuda& backend_;
  ops::Context context_;
  ops::CacheShape shape_;
  Tensors stored_;
  int64_t tokens_ = 0;
  int64_t most_pages_ = 0;
  Tensor uses_;  // The last PageUse of each token, and then each token's history.
};

}  // namespace

std::unique_ptr<ops::KvCache> Cuda::make_cache(const ops::Context& context,
                                               const ops::CacheShape& shape) const {
  if (!uses(Kernel::kPagedAttention) || shape.head_size > PagedAttention::kLargestHead)
    return Backend::make_cache(context, shape);
  return std::make_unique<PagedCache>(*this, context, shape);
}

}  // namespace hone::backends::cuda
