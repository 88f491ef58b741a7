#include "hone/backends/cpu/kernels/arena.h"

#include <sys/mman.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <mutex>
#include <new>
#include <set>
#include <span>
#include <unordered_map>
#include <utility>

#include "hone/backends/cpu/kernels/matrix.h"
#include "hone/base/os/calls.h"

namespace hone::kernels::arena {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kChunk = size_t{1} << 30;      // Address space; only touched pages cost memory.
constexpr size_t kMostBytes = size_t{1} << 62;  // Rounding a larger size up could overflow.

// Best fit over chunks that are never unmapped, with free neighbours merged.
class Arena {
 public:
  void* allocate(size_t bytes) {
    if (bytes > kMostBytes) throw std::bad_alloc();
    bytes = round_up(std::max<size_t>(bytes, 1), kCacheLine);
    const std::scoped_lock lock(mutex_);
    if (by_size_.lower_bound({bytes, nullptr}) == by_size_.end()) grow(bytes);
    const auto [size, block] = *by_size_.lower_bound({bytes, nullptr});
    take_free(block, size);
    if (size > bytes) add_free(block + bytes, size - bytes);
    used_.emplace(block, bytes);
    return block;
  }

  void release(char* block) {
    const std::scoped_lock lock(mutex_);
    merge_free(block, used_.extract(block).mapped());
  }

 private:
  void merge_free(char* block, size_t size) {
    if (const auto after = by_address_.find(block + size); after != by_address_.end()) {
      const size_t after_size = after->second;
      take_free(block + size, after_size);
      size += after_size;
    }
    if (const auto next = by_address_.lower_bound(block); next != by_address_.begin()) {
      const auto [before, before_size] = *std::prev(next);
      if (before + before_size == block) {
        take_free(before, before_size);
        block = before;
        size += before_size;
      }
    }
    add_free(block, size);
  }

  // Fresh pages stay off the free list until nothing else fits: best fit would otherwise prefer
  // them to a larger hole that is resident already.
  void grow(size_t bytes) {
    bytes = round_up(bytes, kHugePage);
    if (fresh_.size() < bytes) {
      const size_t size = std::max(kChunk, bytes);
      void* chunk = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
      if (chunk == MAP_FAILED) throw std::bad_alloc();
      os::prefer_huge_pages(chunk, size);  // A wish: small pages work too.
      fresh_ = {static_cast<char*>(chunk), size};
    }
    merge_free(fresh_.data(), bytes);
    fresh_ = fresh_.subspan(bytes);
  }

  void add_free(char* block, size_t size) {
    by_address_.emplace(block, size);
    by_size_.emplace(size, block);
  }

  void take_free(char* block, size_t size) {
    by_address_.erase(block);
    by_size_.erase({size, block});
  }

  std::mutex mutex_;
  std::span<char> fresh_;
  std::map<char*, size_t> by_address_;
  std::set<std::pair<size_t, char*>> by_size_;
  std::unordered_map<char*, size_t> used_;
};

// Never destroyed: static and thread-local buffers are released after main returns.
Arena& instance() {
  static auto* arena = new Arena;
  return *arena;
}

}  // namespace

void* allocate(size_t bytes) { return instance().allocate(bytes); }

void release(void* block) {
  if (block != nullptr) instance().release(static_cast<char*>(block));
}

}  // namespace hone::kernels::arena
