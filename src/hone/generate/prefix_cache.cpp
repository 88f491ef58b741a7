#include "hone/generate/prefix_cache.h"

namespace hone::generate {

void PrefixCache::set_capacity(int64_t tokens) {
  capacity_ = tokens;
  while (std::ssize(blocks_) * block_tokens_ > capacity_ && !blocks_.empty()) {
    blocks_.erase(blocks_.find(*oldest_first_.front()));
    oldest_first_.pop_front();
  }
}

const CachedSequence* PrefixCache::find(uint64_t model, std::span<const int32_t> tokens) {
  return walk(model, tokens, nullptr);
}

void PrefixCache::add(uint64_t model, std::span<const int32_t> tokens,
                      const CachedSequence& sequence) {
  if (capacity_ < block_tokens_) return;
  walk(model, tokens.first(std::min(sequence.length(), capacity_)), &sequence);
  set_capacity(capacity_);
}

const CachedSequence* PrefixCache::walk(uint64_t model, std::span<const int32_t> tokens,
                                        const CachedSequence* source) {
  const CachedSequence* longest = nullptr;
  uint64_t before = model;
  auto younger = oldest_first_.end();
  for (int64_t end = block_tokens_; end <= std::ssize(tokens); end += block_tokens_) {
    Key key{before, {tokens.begin() + end - block_tokens_, tokens.begin() + end}};
    auto found = blocks_.find(key);
    if (found == blocks_.end()) {
      if (source == nullptr) break;
      CachedSequence part = *source;
      part.shorten(end);
      if (part.length() != end) break;  // A recurrent state cannot go back.
      found = blocks_.emplace(std::move(key), Block{next_number_++, std::move(part)}).first;
      found->second.age = oldest_first_.insert(younger, &found->first);
    }
    Block& block = found->second;
    oldest_first_.splice(younger, oldest_first_, block.age);
    younger = block.age;
    before = block.number;
    longest = &block.sequence;
  }
  return longest;
}

}  // namespace hone::generate
