#pragma once

#include <cstdint>
#include <span>

// Where generation keeps each token's keys and values.
namespace hone::ops {

inline constexpr int64_t kPageTokens = 64;

struct CacheShape {
  int64_t layers = 0;
  int64_t heads = 0;  // Of keys and values.
  int64_t head_size = 0;
};

// The first `tokens` of a page.
struct PagePart {
  int32_t page = 0;
  int64_t tokens = 0;
};

// A token and those before it: the first `length` tokens of `parts`.
struct History {
  std::span<const PagePart> parts;
  int64_t length = 0;
};

}  // namespace hone::ops
