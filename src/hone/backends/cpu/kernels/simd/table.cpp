// The build compiles this file once for each instruction set, named by HONE_SIMD.

#include "hone/backends/cpu/kernels/simd/codes.h"
#include "hone/backends/cpu/kernels/simd/elementwise.h"
#include "hone/backends/cpu/kernels/simd/int8_multiply.h"
#include "hone/backends/cpu/kernels/simd/multiply.h"
#include "hone/backends/cpu/kernels/simd/recurrence.h"
#include "hone/backends/cpu/kernels/simd/reductions.h"
#include "hone/backends/cpu/kernels/simd/scores.h"
#include "hone/backends/cpu/kernels/simd/words.h"

namespace hone::kernels::cpu {

static_assert(HWY_TARGET == HONE_SIMD_TARGET, "this compiler cannot build the instruction set");

// x86's speed-ups were measured on a Zen 5. The others follow from the instructions' rates.
const Simd& HWY_CONCAT(simd_, HONE_SIMD)() {
  namespace loops = HWY_NAMESPACE;
#if HWY_TARGET == HWY_AVX3_ZEN4
  using Dot = loops::VnniDot;
  constexpr double kInt8Speedup = 1.75;
#elif defined(HONE_ARM_BF16)
  using Dot = loops::ArmMatrixDot;
  constexpr double kInt8Speedup = 2;
#else
  using Dot = loops::PlainDot;
  constexpr double kInt8Speedup = HWY_TARGET <= HWY_AVX2 ? 1.7 : 0.5;
#endif
  static constexpr Simd kTable{
      .name = HWY_STR(HONE_SIMD),
      .native_bf16 = loops::kHasBf16,
      .lanes = loops::kLanes,
      .tile_rows = loops::kTileRows,
      .panel_width = loops::kPanelWidth,
      .bf16_grain = {loops::kTileRows, 1},
      .int8_speedup = kInt8Speedup,
      .to_words = loops::to_words,
      .transpose_pairs = loops::transpose_pairs,
      .multiply = loops::multiply,
      .add_dots = loops::add_dots,
      .to_int8_rows = loops::to_int8_rows,
      .to_int8_column = loops::to_int8_column<Dot::kOffset>,
      .to_int4_column = loops::to_int4_column<Dot::kOffset>,
      .multiply_int8 = loops::multiply_int8<Dot>,
      .quantize = loops::quantize,
      .expand = loops::expand,
      .decode_panel = loops::decode_panel,
      .norm = loops::norm,
      .normalize = loops::normalize,
      .norm_backward = loops::norm_backward,
      .rotate = loops::rotate,
      .activate = loops::activate,
      .activate_backward = loops::activate_backward,
      .dropout = loops::dropout,
      .dropout_column = loops::dropout_column,
      .max_of = loops::max_of,
      .exponentiate = loops::exponentiate,
      .attention_weights = loops::attention_weights,
      .attention_weights_backward = loops::attention_weights_backward,
      .row_dots = loops::row_dots,
      .soft_cap = loops::soft_cap,
      .update_state = loops::update_state,
      .add_products = loops::add_products,
      .scale_each = loops::scale_each,
      .scale = loops::scale,
      .add = loops::add,
      .add_rows = loops::add_rows,
      .dot = loops::dot,
      .adamw = loops::adamw,
  };
  return kTable;
}

namespace {

// The same loops with a faster way to multiply codes.
template <class Dot>
Simd with_dot(std::string_view name) {
  Simd loops = HWY_CONCAT(simd_, HONE_SIMD)();
  loops.name = name;
  loops.int8_speedup = 3.5;
  loops.to_int8_column = HWY_NAMESPACE::to_int8_column<Dot::kOffset>;
  loops.to_int4_column = HWY_NAMESPACE::to_int4_column<Dot::kOffset>;
  loops.multiply_int8 = HWY_NAMESPACE::multiply_int8<Dot>;
  return loops;
}

}  // namespace

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
const Simd& HWY_CONCAT(HWY_CONCAT(simd_, HONE_SIMD), _vnni)() {
  static const Simd table = with_dot<HWY_NAMESPACE::VnniDot>(HWY_STR(HONE_SIMD) "_vnni");
  return table;
}
#elif HWY_TARGET == HWY_NEON_WITHOUT_AES && !defined(HONE_ARM_BF16)
const Simd& simd_neon_dotprod() {
  static const Simd table = with_dot<HWY_NAMESPACE::ArmDot>("neon_dotprod");
  return table;
}
#elif HWY_TARGET == HWY_AVX3_ZEN4 && !defined(HONE_EMULATED)
[[gnu::visibility("default")]] void multiply_int8_with(SumOnTiles sum_on_tiles,
                                                       std::span<const Int8Factors> sum,
                                                       std::span<const Factors> more,
                                                       Type precision, const Epilogue& epilogue,
                                                       const Rows& out, Upcoming upcoming) {
  HWY_NAMESPACE::multiply_int8_on_tiles(
      sum_on_tiles, {sum, more, precision, epilogue, out, {.next_panel = {upcoming}}});
}
#endif

}  // namespace hone::kernels::cpu
