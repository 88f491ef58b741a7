#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

// Memory that stays with the process once freed. A training step allocates the same sizes as the
// one before, and faulting in fresh pages would cost more than the small operations that fill them.
namespace hone::kernels::arena {

// Aligned to a cache line and uninitialised. Throws std::bad_alloc. Thread-safe.
void* allocate(size_t bytes);
void release(void* block);

template <class T>
using Buffer = std::unique_ptr<T, void (*)(void*)>;

template <class T>
Buffer<T> buffer(int64_t count) {
  return {static_cast<T*>(allocate(count * sizeof(T))), release};
}

// Working memory that only grows; what it held is lost when it does.
template <class T>
class Scratch {
 public:
  T* reserve(int64_t count) {
    if (count > capacity_) {
      buffer_ = buffer<T>(count);
      capacity_ = count;
    }
    return buffer_.get();
  }

 private:
  Buffer<T> buffer_{nullptr, release};
  int64_t capacity_ = 0;
};

}  // namespace hone::kernels::arena
