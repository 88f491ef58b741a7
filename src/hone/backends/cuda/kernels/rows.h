#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <array>
#include <cmath>
#include <cstdint>

#include "hone/ops/options.h"

#ifdef __CUDACC__
#define HONE_ON_GPU __device__ __forceinline__
#else
#define HONE_ON_GPU inline
#endif

// The GPU's kernels. Each one's run() is what one block of threads does, written against a `Block`:
// its `index`, this `thread` of `threads`, sync(), sum() and max() over them, which also sync, and
// shared(). They hold nothing of CUDA's own, so a CPU can run them too.
//
// A thread takes N neighbours at a time. N is kWide if all rows allow it, and otherwise 1.
namespace hone::kernels::gpu {

using ops::Precision;

inline constexpr int kWide = 8;  // In 16 bits, these are the widest load that a thread has.
inline constexpr int kWarp = 32;
inline constexpr int kMostThreads = 256;
inline constexpr int kSharedFloats = 3072;
inline constexpr int kValuesPerBlock = 4096;  // For kernels that need no whole row.

template <int N>
using Pack = std::array<float, N>;

template <int N>
HONE_ON_GPU Pack<N> filled(float value) {
  Pack<N> values;
  values.fill(value);
  return values;
}

// A few units off in the last place. With the exact ones, which take three times the instructions,
// a kernel on 16-bit values cannot keep up with the memory.
#ifdef __CUDACC__
HONE_ON_GPU float quick_exp(float x) { return __expf(x); }
HONE_ON_GPU float quick_inverse(float x) { return __fdividef(1, x); }
#else
inline float quick_exp(float x) { return expf(x); }
inline float quick_inverse(float x) { return 1 / x; }
#endif

// Rows that are each contiguous, in any precision. They are read and written as fp32.
struct Rows {
  char* data = nullptr;
  int64_t stride = 0;  // In bytes.
  Precision type = Precision::kFloat32;

  HONE_ON_GPU bool exists() const { return data != nullptr; }

  template <int N>
  HONE_ON_GPU Pack<N> load(int64_t row, int64_t i) const {
    if (type == Precision::kFloat32) return load_as<float, N>(row, i);
    return type == Precision::kBFloat16 ? load_as<c10::BFloat16, N>(row, i)
                                        : load_as<c10::Half, N>(row, i);
  }

  template <int N>
  HONE_ON_GPU void store(int64_t row, int64_t i, const Pack<N>& values) const {
    if (type == Precision::kFloat32) {
      store_as<float, N>(row, i, values);
    } else if (type == Precision::kBFloat16) {
      store_as<c10::BFloat16, N>(row, i, values);
    } else {
      store_as<c10::Half, N>(row, i, values);
    }
  }

  // With the type known, the compiler can start several loads before it waits for the first.
  template <class T, int N>
  HONE_ON_GPU Pack<N> load_as(int64_t row, int64_t i) const {
    const Stored<T, N> stored = at<T, N>(row, i);
    Pack<N> values;
    for (int k = 0; k < N; ++k) values[k] = stored.values[k];
    return values;
  }

 private:
  template <class T, int N>
  struct alignas(N == 1 ? sizeof(T) : 16) Stored {
    std::array<T, N> values;
  };

  template <class T, int N>
  HONE_ON_GPU Stored<T, N>& at(int64_t row, int64_t i) const {
    return *reinterpret_cast<Stored<T, N>*>(data + row * stride + i * sizeof(T));
  }

  template <class T, int N>
  HONE_ON_GPU void store_as(int64_t row, int64_t i, const Pack<N>& values) const {
    Stored<T, N> stored;
    for (int k = 0; k < N; ++k) stored.values[k] = values[k];
    at<T, N>(row, i) = stored;
  }
};

// body(i) for the first of each of this thread's packs.
template <int N, class Block, class Body>
HONE_ON_GPU void for_packs(const Block& block, int count, const Body& body) {
  for (int i = block.thread * N; i < count; i += block.threads * N) body(i);
}

// The same for the block's share of `size` flat values.
template <int N, class Block, class Body>
HONE_ON_GPU void for_own_values(const Block& block, int64_t size, const Body& body) {
  const int64_t first = block.index * kValuesPerBlock;
  const int count = size - first < kValuesPerBlock ? size - first : kValuesPerBlock;
  for_packs<N>(block, count, [&](int i) { body(first + i); });
}

}  // namespace hone::kernels::gpu
