#include "hone/ops/kv_cache.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>

#include <algorithm>

#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"

namespace hone::ops {

KvCache::Page::Page(KvCache& cache) : cache_(cache) {
  if (cache.free_pages_.empty()) cache.free_pages_.push_back(cache.pages_++);
  number_ = cache.free_pages_.back();
  cache.allocate(number_);
  cache.free_pages_.pop_back();
}

KvCache::Page::~Page() {
  cache_.release(number_);
  cache_.free_pages_.push_back(number_);
}

TableCache::TableCache(const Backend& backend, const CacheShape& shape, at::ScalarType type)
    : backend_(backend),
      tables_(at::empty({shape.layers, 2, 0, shape.heads * shape.head_size},
                        at::device(backend.device()).dtype(type))) {}

void TableCache::begin_pass(std::span<const History> histories, bool only_stores) {
  if (const int64_t missing = pages() * kPageTokens - tables_.size(2); missing > 0)
    tables_ = at::constant_pad_nd(tables_, {0, 0, 0, std::max(missing, tables_.size(2) / 2)});
  std::vector<int32_t> written;
  std::vector<int32_t> seen;
  lengths_.clear();
  for (const auto& [parts, length] : histories) {
    int64_t left = length;
    for (const PagePart* part = parts.data(); left > 0; left -= part++->tokens) {
      const auto first = static_cast<int32_t>(part->page * kPageTokens);
      const auto count = static_cast<int32_t>(std::min(left, part->tokens));
      for (int32_t i = 0; !only_stores && i < count; ++i) seen.push_back(first + i);
      if (count == left) written.push_back(first + count - 1);
    }
    lengths_.push_back(length);
  }
  written_ = backend_.upload(index_tensor(written));
  seen_ = backend_.upload(index_tensor(seen));
}

void TableCache::store(int64_t layer, const Tensor& key, const Tensor& value) {
  tables_[layer][0].index_copy_(0, written_, key.to(tables_.scalar_type()));
  tables_[layer][1].index_copy_(0, written_, value.to(tables_.scalar_type()));
}

Tensor TableCache::attend(int64_t layer, const Tensor& query, const AttentionShape& shape) const {
  Tensors outputs;
  for (const Tensor& history : gathered(layer).split_with_sizes(lengths_, 1)) {
    const data::Segment all{0, static_cast<int32_t>(history.size(1))};
    outputs.push_back(
        backend_.Backend::attention({.backend = &backend_}, query.narrow(0, std::ssize(outputs), 1),
                                    history[0], history[1], Segments({&all, 1}), shape));
  }
  return at::cat(outputs);
}

std::unique_ptr<KvCache> Backend::make_cache(const Context& /*context*/,
                                             const CacheShape& shape) const {
  return std::make_unique<TableCache>(*this, shape, at::kFloat);
}

}  // namespace hone::ops
