#pragma once

#include <memory>
#include <vector>

#include "hone/ops/attention.h"
#include "hone/ops/pages.h"

namespace hone::ops {

// The keys and values of generation, in numbered pages. It has no backward pass.
class KvCache {
 public:
  // A page is free again when its last owner is gone, which must be before the cache is.
  class Page {
   public:
    explicit Page(KvCache& cache);
    Page(const Page&) = delete;
    Page& operator=(const Page&) = delete;
    ~Page();

    int32_t number() const { return number_; }

   private:
    KvCache& cache_;
    int32_t number_;
  };

  KvCache() = default;
  KvCache(const KvCache&) = delete;
  KvCache& operator=(const KvCache&) = delete;
  virtual ~KvCache() = default;

  // Says which tokens the next forward pass has, one history for each, which outlive the pass.
  // With `only_stores`, attend() will not be called.
  virtual void begin_pass(std::span<const History> histories, bool only_stores) = 0;
  // Each is [tokens, heads * head size]. A row is the last token of its history.
  virtual void store(int64_t layer, const Tensor& key, const Tensor& value) = 0;
  virtual Tensor attend(int64_t layer, const Tensor& query, const AttentionShape& shape) const = 0;
  // The one tensor in which passes of a size differ, if there is one. Such a cache also takes the
  // rows that data::padded() adds.
  virtual Tensor description_of_pass() const { return {}; }

 protected:
  int32_t pages() const { return pages_; }

 private:
  virtual void allocate(int32_t /*page*/) {}
  virtual void release(int32_t /*page*/) {}

  std::vector<int32_t> free_pages_;
  int32_t pages_ = 0;
};

// The reference: a table with a row for each token of each page, from which every step gathers the
// rows that it reads.
class TableCache : public KvCache {
 public:
  TableCache(const Backend& backend, const CacheShape& shape, at::ScalarType type);

  void begin_pass(std::span<const History> histories, bool only_stores) override;
  void store(int64_t layer, const Tensor& key, const Tensor& value) override;
  Tensor attend(int64_t layer, const Tensor& query, const AttentionShape& shape) const override;

 protected:
  // [2, tokens, heads * head size]: the keys and the values of all histories, end to end.
  Tensor gathered(int64_t layer) const { return tables_[layer].index_select(1, seen_); }

 private:
  const Backend& backend_;
  Tensor tables_;   // [layers, 2, pages * tokens, heads * head size]
  Tensor written_;  // [histories] of int64: rows of a table.
  Tensor seen_;     // Likewise, for every token of every history.
  std::vector<int64_t> lengths_;
};

}  // namespace hone::ops
