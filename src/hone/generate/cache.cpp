#include "hone/generate/cache.h"

#include <algorithm>
#include <utility>

#include "hone/kernels/arena.h"

namespace hone::generate {

CachedSequence::CachedSequence(const ops::PageLayout& layout)
    : new_page_([floats = layout.floats()] {
        std::shared_ptr<float> page = kernels::arena::buffer<float>(floats);
        // Products read whole vectors of keys, and stale bits may be denormals, which are slow.
        std::fill_n(page.get(), floats, 0.F);
        return page;
      }) {}

void CachedSequence::grow(int64_t tokens) {
  constexpr int64_t kPageTokens = ops::PageLayout::kTokens;
  length_ += tokens;
  bool has_room = !std::exchange(is_sealed_, false) && !pages_.empty();
  for (; tokens > 0; has_room = false) {
    if (!has_room) {
      pages_.push_back(new_page_());
      parts_.push_back({pages_.back().get(), 0});
    }
    const int64_t taken = std::min(tokens, kPageTokens - parts_.back().tokens);
    parts_.back().tokens += taken;
    tokens -= taken;
  }
}

void CachedSequence::shorten(int64_t length) {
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
