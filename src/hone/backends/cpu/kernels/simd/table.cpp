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

const Simd& HWY_CONCAT(simd_, HONE_SIMD)() {
  namespace loops = HWY_NAMESPACE;
#if HWY_TARGET == HWY_AVX3_ZEN4
  using Dot = loops::VnniDot;
#else
  using Dot = loops::PlainDot;
#endif
  static constexpr Simd kTable{
      .name = HWY_STR(HONE_SIMD),
      .native_bf16 = HWY_NATIVE_DOT_BF16,
      .lanes = loops::kLanes,
      .tile_rows = loops::kTileRows,
      .panel_width = loops::kPanelWidth,
      .bf16_grain = {loops::kTileRows, 1},
      .to_words = loops::to_words,
      .multiply = loops::multiply,
      .add_dots = loops::add_dots,
      .to_int8_rows = loops::to_int8_rows,
      .to_int8_column = loops::to_int8_column<Dot::kOffset>,
      .multiply_int8 = loops::multiply_int8<Dot>,
      .quantize = loops::quantize,
      .expand = loops::expand,
      .norm = loops::norm,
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
      .soft_cap = loops::soft_cap,
      .update_state = loops::update_state,
      .add_products = loops::add_products,
      .scale_each = loops::scale_each,
      .scale = loops::scale,
      .add = loops::add,
      .dot = loops::dot,
      .adamw = loops::adamw,
  };
  return kTable;
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
const Simd& HWY_CONCAT(HWY_CONCAT(simd_, HONE_SIMD), _vnni)() {
  using Dot = HWY_NAMESPACE::VnniDot;
  static const Simd table = [] {
    Simd loops = HWY_CONCAT(simd_, HONE_SIMD)();
    loops.name = HWY_STR(HONE_SIMD) "_vnni";
    loops.to_int8_column = HWY_NAMESPACE::to_int8_column<Dot::kOffset>;
    loops.multiply_int8 = HWY_NAMESPACE::multiply_int8<Dot>;
    return loops;
  }();
  return table;
}
#endif

}  // namespace hone::kernels::cpu
