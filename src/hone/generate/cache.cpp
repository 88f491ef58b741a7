#include "hone/generate/cache.h"

#include <algorithm>
#include <utility>

namespace hone::generate {

void CachedSequence::grow(int64_t tokens) {
  length_ += tokens;
  bool has_room = !std::exchange(is_sealed_, false) && !pages_.empty();
  for (; tokens > 0; has_room = false) {
    if (!has_room) {
      pages_.push_back(std::make_shared<ops::KvCache::Page>(*cache_));
      parts_.push_back({pages_.back()->number(), 0});
    }
    const int64_t taken = std::min(tokens, ops::kPageTokens - parts_.back().tokens);
    parts_.back().tokens += taken;
    tokens -= taken;
  }
}

void CachedSequence::shorten(int64_t length) {
  if (length < length_ && !state_.empty()) *this = CachedSequence(*cache_);
  while (length_ > length) {
    const int64_t dropped = std::min(length_ - length, parts_.back().tokens);
    length_ -= dropped;
    parts_.back().tokens -= dropped;
    if (parts_.back().tokens > 0) continue;
    parts_.pop_back();
    pages_.pop_back();
  }
}

}  // namespace hone::generate
