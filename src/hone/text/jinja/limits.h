#pragma once

#include <cstddef>

// A template comes with a downloaded model, so nothing that it does may be unbounded.
namespace hone::text::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{256} << 10;
inline constexpr int kMaxNesting = 128;    // Of blocks and expressions, and of lists and dicts.
inline constexpr int kMaxRecursion = 512;  // Blocks, expressions and macro calls open at once.
inline constexpr size_t kMaxIterations = 1'000'000;
inline constexpr size_t kMaxValueBytes = size_t{64} << 20;  // The output too.
inline constexpr size_t kMaxWorkBytes = size_t{1} << 30;

// While it lives, spend() on this thread counts towards kMaxWorkBytes.
class WorkLimit {
 public:
  WorkLimit();
  WorkLimit(const WorkLimit&) = delete;
  WorkLimit& operator=(const WorkLimit&) = delete;
  ~WorkLimit();
};

// Whatever builds, scans or compares values reports their bytes, which bounds time and memory.
void spend(size_t bytes);

// Refuses a value of `count` times `bytes` that would be larger than kMaxValueBytes.
void check_size(size_t bytes, size_t count = 1);

// Counts one level of `depth` while it lives.
class Level {
 public:
  Level(int& depth, int limit);
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --depth_; }

 private:
  int& depth_;
};

void check_depth(int depth, int limit);

}  // namespace hone::text::jinja
