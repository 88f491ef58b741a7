#pragma once

#include <list>
#include <map>
#include <span>

#include "hone/generate/cache.h"

namespace hone::generate {

// Keeps the beginnings of prompts, in whole blocks of tokens, for later prompts that begin alike.
class PrefixCache {
 public:
  // A block is whole pages.
  explicit PrefixCache(int64_t block_tokens) : block_tokens_(block_tokens) {}

  // Drops the blocks that were used longest ago.
  void set_capacity(int64_t tokens);

  // `model` tells apart whatever gives the same tokens other keys and values.

  // The longest beginning of `tokens` that is kept, or null.
  const CachedSequence* find(uint64_t model, std::span<const int32_t> tokens);
  // `sequence` has the beginning of `tokens`.
  void add(uint64_t model, std::span<const int32_t> tokens, const CachedSequence& sequence);

 private:
  // The number of the block before it, or the model's, and the block's own tokens.
  using Key = std::pair<uint64_t, std::vector<int32_t>>;
  struct Block {
    uint64_t number;
    CachedSequence sequence;  // Up to its end.
    std::list<const Key*>::iterator age;
  };

  // The blocks of `tokens` that are kept, in order, with more from `source` unless it is null.
  const CachedSequence* walk(uint64_t model, std::span<const int32_t> tokens,
                             const CachedSequence* source);

  int64_t block_tokens_;
  int64_t capacity_ = 0;
  uint64_t next_number_ = uint64_t{1} << 32;  // Above those of models.
  std::map<Key, Block> blocks_;
  std::list<const Key*> oldest_first_;  // A block is older than the one before it.
};

}  // namespace hone::generate
