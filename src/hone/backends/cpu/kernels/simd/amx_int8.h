#pragma once

#include "hone/backends/cpu/kernels/simd/tables.h"

// The integer sums of a group on Intel's tile registers. The includer provides the instructions,
// which a test does in software.
namespace hone::kernels::cpu {

// Each register is 16 rows of 64 bytes. Four hold sums, one the left codes, and two the panel's.
HONE_AMX static inline void sum_on_tiles(const Int8Rows& left, const Word* panel, int64_t depth,
                                         int32_t* sums) {
  constexpr int64_t kWidth = 64;  // Of a panel, in words, and of a register, in codes.
  constexpr int64_t kRowBytes = 4 * kWidth;
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
  for (int64_t first = 0; first < depth; first += kWidth, panel += 16 * kWidth) {
    _tile_loadd(4, left.codes + first, left.stride);
    _tile_loadd(6, panel, kRowBytes);
    _tile_dpbsud(0, 4, 6);
    _tile_loadd(7, panel + 16, kRowBytes);
    _tile_dpbsud(1, 4, 7);
    _tile_loadd(6, panel + 32, kRowBytes);
    _tile_dpbsud(2, 4, 6);
    _tile_loadd(7, panel + 48, kRowBytes);
    _tile_dpbsud(3, 4, 7);
  }
  _tile_stored(0, sums, kRowBytes);
  _tile_stored(1, sums + 16, kRowBytes);
  _tile_stored(2, sums + 32, kRowBytes);
  _tile_stored(3, sums + 48, kRowBytes);
}

}  // namespace hone::kernels::cpu
