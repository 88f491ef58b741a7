#include "hone/generate/device_cache.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include "hone/ops/views.h"

namespace hone::generate {
namespace {

constexpr int32_t kTokensOfPage = ops::PageLayout::kTokens;

int32_t first_row_of(const ops::PagePart& part) {
  return static_cast<int32_t>(*part.page) * kTokensOfPage;
}

}  // namespace

DeviceCache::DeviceCache(const ops::PageLayout& layout, ops::Context context, at::Device device)
    : context_(std::move(context)),
      tables_(at::empty({layout.layers, 2, 0, layout.heads * layout.head_size},
                        at::device(device).dtype(ops::scalar_type_of(context_.precision)))) {}

CachedSequence DeviceCache::new_sequence() {
  return CachedSequence([this] { return take_page(); });
}

std::shared_ptr<float> DeviceCache::take_page() {
  if (free_pages_.empty()) free_pages_.push_back(pages_++);
  const int32_t page = free_pages_.back();
  free_pages_.pop_back();
  return {new float(page), [this, page](const float* number) {
            free_pages_.push_back(page);
            delete number;
          }};
}

void DeviceCache::prepare(std::span<const ops::History> histories, bool starts) {
  if (const int64_t missing = pages_ * kTokensOfPage - tables_.size(2); missing > 0) {
    tables_ = at::constant_pad_nd(tables_, {0, 0, 0, std::max(missing, tables_.size(2) / 2)});
  }
  std::vector<int32_t> written;
  std::vector<int32_t> seen;
  sequences_ = {};
  for (const auto& [parts, length] : histories) {
    int64_t left = length;
    for (const ops::PagePart* part = parts.data(); left > 0; left -= part++->tokens) {
      const auto count = static_cast<int32_t>(std::min(left, part->tokens));
      for (int32_t i = 0; !starts && i < count; ++i) seen.push_back(first_row_of(*part) + i);
      if (count == left) written.push_back(first_row_of(*part) + count - 1);
    }
    sequences_.add(1, length);
  }
  written_ = ops::index_tensor(written).to(tables_.device());
  seen_ = ops::index_tensor(seen).to(tables_.device());
}

void DeviceCache::store(int64_t layer, const Tensor& key, const Tensor& value) const {
  tables_[layer][0].index_copy_(0, written_, key.to(tables_.scalar_type()));
  tables_[layer][1].index_copy_(0, written_, value.to(tables_.scalar_type()));
}

Tensor DeviceCache::attend(int64_t layer, const Tensor& query,
                           const ops::AttentionShape& shape) const {
  const Tensor seen = tables_[layer].index_select(1, seen_);
  return ops::gpu::attention(context_, query, seen[0], seen[1], sequences_, shape);
}

}  // namespace hone::generate
