#pragma once

#include <memory>
#include <vector>

#include "hone/ops/kv_cache.h"
#include "hone/ops/recurrence.h"

namespace hone::generate {

// The pages with one sequence's keys and values. A copy shares them, and a page is freed with the
// last sequence that has it.
class CachedSequence {
 public:
  explicit CachedSequence(ops::KvCache& cache) : cache_(&cache) {}

  int64_t length() const { return length_; }
  // Makes room for more tokens. It ends the validity of every History.
  void grow(int64_t tokens);
  // Further tokens go into a new page. Call it before making copies that grow.
  void seal() { is_sealed_ = true; }
  // To this length or, since a recurrent state cannot go back, to nothing.
  void shorten(int64_t length);
  ops::History up_to(int64_t length) const { return {parts_, length}; }
  ops::RecurrentState* state() { return &state_; }

 private:
  ops::KvCache* cache_;
  std::vector<std::shared_ptr<ops::KvCache::Page>> pages_;
  std::vector<ops::PagePart> parts_;
  ops::RecurrentState state_;
  int64_t length_ = 0;
  bool is_sealed_ = true;
};

}  // namespace hone::generate
