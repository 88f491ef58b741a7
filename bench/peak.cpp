// Prints the machine's multiply-add peak in GFLOP/s: `peak fp32|bf16 THREADS`.

// Highway leaves this instruction set out unless asked, and with it the bf16 instruction.
#ifdef __AVX512BF16__
#define HWY_BASELINE_TARGETS HWY_AVX3_ZEN4
#endif
#include <hwy/highway.h>
#ifdef __AMX_BF16__
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>
#include <vector>

#include "hone/base/stopwatch.h"

HWY_BEFORE_NAMESPACE();
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::Repartition<hwy::bfloat16_t, hn::ScalableTag<float>> kBFloats;

// Enough independent sums to hide the instruction's latency, and few enough to stay in registers.
constexpr int kSums = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 12 : 24;
constexpr int kRounds = 20'000'000;

volatile float opaque = 1e-3F;

template <bool kBFloat16>
HWY_NOINLINE void multiply_add() {
  const auto factor = hn::Set(kFloats, opaque);
  const auto pairs = hn::BitCast(kBFloats, factor);
  auto unused = hn::Zero(kFloats);
  std::array<decltype(unused), kSums> sums;
#pragma GCC unroll 24
  for (auto& sum : sums) sum = hn::Set(kFloats, opaque);
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 24
    for (auto& sum : sums) {
      sum = kBFloat16 ? hn::ReorderWidenMulAccumulate(kFloats, pairs, pairs, sum, unused)
                      : hn::MulAdd(factor, factor, sum);
    }
  }
#pragma GCC unroll 24
  for (const auto& sum : sums) opaque = std::min(1e-3F, hn::ReduceSum(kFloats, sum));
}

struct Loop {
  void (*run)();
  double flops;
};

#ifdef __AMX_BF16__
constexpr int kTileRounds = 1'000'000;

HWY_NOINLINE void multiply_tiles() {
  // Palette 1, then eight tiles of 64 bytes by 16 rows.
  alignas(64) static constexpr std::array<uint16_t, 32> kShapes = {
      1, 0, 0, 0, 0, 0, 0, 0, 64,     64,     64,     64,     64, 64, 64, 64,
      0, 0, 0, 0, 0, 0, 0, 0, 0x1010, 0x1010, 0x1010, 0x1010, 0,  0,  0,  0};
  _tile_loadconfig(kShapes.data());
  for (int round = 0; round < kTileRounds; ++round) {
    _tile_dpbf16ps(0, 4, 6);
    _tile_dpbf16ps(1, 4, 7);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
  }
}
#endif

Loop fastest_loop(bool is_bf16) {
#ifdef __AMX_BF16__
  // The process asks Linux for the tile registers.
  if (is_bf16 && syscall(SYS_arch_prctl, 0x1023, 18) == 0) {
    return {multiply_tiles, 4.0 * 2 * 16 * 16 * 32 * kTileRounds};
  }
#endif
  const double flops = 2.0 * hn::MaxLanes(kFloats) * kSums * kRounds;
  // Without the instruction, bf16 numbers are multiplied as fp32 ones.
  if (is_bf16 && HWY_NATIVE_DOT_BF16) return {multiply_add<true>, 2 * flops};
  return {multiply_add<false>, flops};
}

}  // namespace
HWY_AFTER_NAMESPACE();

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const Loop loop = fastest_loop(std::string(argv[1]) == "bf16");
  const int threads = std::atoi(argv[2]);  // NOLINT(bugprone-unchecked-string-to-number-conversion)
  double best = 0;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const hone::Stopwatch watch;
    {
      std::vector<std::jthread> team(threads);
      for (auto& thread : team) thread = std::jthread(loop.run);
    }
    best = std::max(best, loop.flops * threads / watch.seconds());
  }
  std::printf("%.1f\n", best / 1e9);
}
