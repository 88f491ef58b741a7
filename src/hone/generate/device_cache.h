#pragma once

#include "hone/generate/cache.h"
#include "hone/ops/gpu/attention.h"

namespace hone::generate {

// Keys and values on a GPU: for each layer, a table with a row for each token of each page. The
// pages that sequences hold are then only their numbers.
class DeviceCache {
 public:
  DeviceCache(const ops::PageLayout& layout, ops::Context context, at::Device device);

  // Sequences must not outlive this.
  CachedSequence new_sequence();

  // Says which tokens the next forward pass has, one history for each. With `starts`, they are one
  // new sequence, and nothing will be read.
  void prepare(std::span<const ops::History> histories, bool starts);
  void store(int64_t layer, const Tensor& key, const Tensor& value) const;
  Tensor attend(int64_t layer, const Tensor& query, const ops::AttentionShape& shape) const;

 private:
  std::shared_ptr<float> take_page();

  ops::Context context_;
  Tensor tables_;  // [layers, 2, tokens, heads * head size]
  std::vector<int32_t> free_pages_;
  int32_t pages_ = 0;

  Tensor written_;
  Tensor seen_;
  ops::gpu::Sequences sequences_;
};

}  // namespace hone::generate
