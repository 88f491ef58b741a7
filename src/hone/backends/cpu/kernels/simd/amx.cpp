// The avx512_bf16 loops, with their products on Intel's tile registers. Highway has no tiles,
// and oneDNN's products can neither sum several terms nor fetch the next panel while they compute.

#include <cpuid.h>
#include <immintrin.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "hone/backends/cpu/kernels/simd/prefetch.h"
#include "hone/backends/cpu/kernels/simd/tables.h"
#include "hone/base/os/calls.h"

#define HONE_AMX [[gnu::target("avx512f,amx-tile,amx-bf16,amx-int8")]]

#include "hone/backends/cpu/kernels/simd/amx_int8.h"

namespace hone::kernels::cpu {

namespace {

// A register is 16 rows of 16 words. Of the eight, two by two hold sums, and two each factor.
constexpr int64_t kSide = 16;
constexpr int64_t kBlock = 2 * kSide;

struct alignas(64) TileShapes {
  uint8_t palette = 1;
  std::array<uint8_t, 15> unused{};
  std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};

  bool operator==(const TileShapes&) const = default;
};

// libtorch sets shapes of its own. Reading them costs a tenth of what setting them does.
HONE_AMX void shape_tiles() {
  static constexpr TileShapes kShapes;
  TileShapes current;
  _tile_storeconfig(&current);
  asm volatile("" : "+m"(current));  // GCC believes that only eight bytes were written.
  if (current != kShapes) _tile_loadconfig(&kShapes);
}

// One block's sums on their way to the result. They are written a few rows at a time between the
// next block's steps, while the vector units have nothing else to do.
class Finisher {
 public:
  Finisher(const Epilogue& epilogue, const Rows& out) : epilogue_(epilogue), out_(out) {}

  float* sums() { return sums_.data(); }

  void begin(int64_t row, int64_t col) {
    first_row_ = row_ = row;
    end_row_ = std::min(row + kBlock, out_.rows);
    col_ = col;
  }

  HONE_AMX void write(int64_t rows) {
    const __m512 scale = _mm512_set1_ps(epilogue_.scale);
    const int64_t end_col = std::min(col_ + kBlock, out_.cols);
    for (const int64_t end = std::min(row_ + rows, end_row_); row_ < end; ++row_) {
      const float* sums = &sums_[(row_ - first_row_) * kBlock];
      for (int64_t col = col_; col < end_col; col += kSide, sums += kSide) {
        const auto lanes = static_cast<__mmask16>((1U << std::min(end_col - col, kSide)) - 1);
        __m512 value = _mm512_load_ps(sums) * scale;
        if (epilogue_.bias != nullptr) value += _mm512_maskz_loadu_ps(lanes, epilogue_.bias + col);
        if (epilogue_.addend.data != nullptr) {
          value += _mm512_maskz_loadu_ps(lanes, epilogue_.addend[row_] + col);
        }
        _mm512_mask_storeu_ps(out_[row_] + col, lanes, value);
      }
    }
  }

 private:
  alignas(64) std::array<float, kBlock * kBlock> sums_;
  Epilogue epilogue_;
  Rows out_;
  int64_t first_row_ = 0;
  int64_t row_ = 0;
  int64_t end_row_ = 0;
  int64_t col_ = 0;
};

class TileProduct {
 public:
  TileProduct(std::span<const Factors> sum, const Epilogue& epilogue, const Rows& out,
              Upcoming upcoming)
      : finisher_(epilogue, out),
        sum_(sum),
        out_(out),
        cold_(epilogue.addend.data != nullptr ? epilogue.addend : out),
        next_panel_{upcoming},
        panel_width_(simd_avx512_bf16().panel_width) {
    int64_t steps = 0;
    for (const Factors& factors : sum) steps += ceil_div(factors.words, kSide);
    steps = std::max<int64_t>(steps, 1);
    rows_per_step_ = ceil_div(kBlock, steps);
    lines_per_step_ = ceil_div(next_panel_.lines(),
                               steps * ceil_div(out.rows, kBlock) * ceil_div(out.cols, kBlock));
    // Products this shallow are attention's, whose results are in cache.
    is_shallow_ = steps <= 4;
    is_plain_ = epilogue.scale == 1 && epilogue.bias == nullptr && epilogue.addend.data == nullptr;
  }

  // The left rows stay in the first-level cache for both halves of a panel.
  HONE_AMX void run() {
    for (int64_t panel = 0; panel < out_.cols; panel += panel_width_) {
      for (int64_t row = 0; row < out_.rows; row += kBlock) {
        for (int64_t col = panel; col < std::min(panel + panel_width_, out_.cols); col += kBlock) {
          const bool is_wide = out_.cols - col > kSide;
          if (out_.rows - row > kSide) {
            is_wide ? block<true, true>(row, col) : block<true, false>(row, col);
          } else {
            is_wide ? block<false, true>(row, col) : block<false, false>(row, col);
          }
        }
      }
    }
    finisher_.write(kBlock);
  }

 private:
  template <bool kTall, bool kWide>
  HONE_AMX void block(int64_t row, int64_t col) {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    Prefetcher results{{reinterpret_cast<const char*>(cold_[row] + col), kBlock * 4,
                        cold_.stride * 4, std::min(kBlock, out_.rows - row)}};
    for (const auto& [rows, panels, words] : sum_) {
      const Word* left = rows.data + row * rows.row_stride;
      const Word* right =
          panels.data + col / panel_width_ * panels.panel_stride + col % panel_width_;
      for (int64_t word = 0; word < words; word += kSide) {
        step<kTall, kWide>(left + word * rows.depth_stride, rows.row_stride,
                           right + word * panels.width, panels.width);
        next_panel_.next_lines(lines_per_step_);
        for (int64_t line = 0; !is_shallow_ && line < 2 * rows_per_step_; ++line) {
          results.next_line();
        }
        finisher_.write(rows_per_step_);
      }
    }
    if (is_shallow_ && is_plain_ && row + kBlock <= out_.rows && col + kBlock <= out_.cols) {
      store(out_[row] + col, out_.stride);
      return;
    }
    store(finisher_.sums(), kBlock);
    finisher_.begin(row, col);
  }

  // The panel is read with a hint that keeps it from pushing the left rows out.
  template <bool kTall, bool kWide>
  HONE_AMX static void step(const Word* left, int64_t left_stride, const Word* right,
                            int64_t right_stride) {
    _tile_loadd(4, left, left_stride * 4);
    _tile_stream_loadd(6, right, right_stride * 4);
    _tile_dpbf16ps(0, 4, 6);
    if constexpr (kWide) {
      _tile_stream_loadd(7, right + kSide, right_stride * 4);
      _tile_dpbf16ps(1, 4, 7);
    }
    if constexpr (kTall) {
      _tile_loadd(5, left + kSide * left_stride, left_stride * 4);
      _tile_dpbf16ps(2, 5, 6);
      if constexpr (kWide) _tile_dpbf16ps(3, 5, 7);
    }
  }

  HONE_AMX static void store(float* out, int64_t stride) {
    _tile_stored(0, out, stride * 4);
    _tile_stored(1, out + kSide, stride * 4);
    _tile_stored(2, out + kSide * stride, stride * 4);
    _tile_stored(3, out + kSide * stride + kSide, stride * 4);
  }

  Finisher finisher_;
  std::span<const Factors> sum_;
  Rows out_;
  Rows cold_;
  Prefetcher next_panel_;
  int64_t panel_width_;
  int64_t rows_per_step_;
  int64_t lines_per_step_;
  bool is_shallow_;
  bool is_plain_;
};

void multiply_on_tiles(std::span<const Factors> sum, Type precision, const Epilogue& epilogue,
                       const Rows& out, Upcoming upcoming) {
  if (precision != Type::kBFloat16) {
    simd_avx512_bf16().multiply(sum, precision, epilogue, out, upcoming);
    return;
  }
  shape_tiles();
  TileProduct(sum, epilogue, out, upcoming).run();
}

void multiply_int8_on_tiles(std::span<const Int8Factors> sum, std::span<const Factors> more,
                            Type precision, const Epilogue& epilogue, const Rows& out,
                            Upcoming upcoming) {
  shape_tiles();
  multiply_int8_with(sum_on_tiles, sum, more, precision, epilogue, out, upcoming);
}

}  // namespace

bool may_use_amx() {
  constexpr unsigned kWanted = 1U << 25 | 1U << 24 | 1U << 22;  // int8, tiles and bf16
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kWanted) == kWanted && os::request_amx_tiles();
}

const Simd& simd_amx_bf16() {
  static const Simd table = [] {
    Simd loops = simd_avx512_bf16();
    loops.name = "amx_bf16";
    loops.bf16_grain = {kBlock, kSide};
    loops.multiply = multiply_on_tiles;
    loops.multiply_int8 = multiply_int8_on_tiles;
    loops.int8_speedup = 1;  // Not measured. Scaling a group takes as long as summing it.
    return loops;
  }();
  return table;
}

}  // namespace hone::kernels::cpu
