#pragma once

#include "hone/backends/cpu/kernels/simd.h"

namespace hone::kernels::cpu {

// Each is table.cpp, compiled for one instruction set.
const Simd& simd_avx512_bf16();
const Simd& simd_avx512_vnni();
const Simd& simd_avx512();
const Simd& simd_avx2_vnni();
const Simd& simd_avx2();
const Simd& simd_neon_bf16();
const Simd& simd_neon_dotprod();
const Simd& simd_neon();
const Simd& simd_portable();

// Writes the [kInt8TileRows, 64] sums of so many rows times a panel, whose codes are unsigned.
inline constexpr int kInt8TileRows = 16;
using SumOnTiles = void (*)(const Int8Rows& left, const Word* panel, int64_t depth, int32_t* sums);
// avx512_bf16's multiply_int8, around that.
void multiply_int8_with(SumOnTiles sum_on_tiles, std::span<const Int8Factors> sum,
                        std::span<const Factors> more, Type precision, const Epilogue& epilogue,
                        const Rows& out, Upcoming upcoming);

// In amx.cpp. Linux saves the tile registers only for a process that asks, and may refuse.
bool may_use_amx();
const Simd& simd_amx_bf16();

}  // namespace hone::kernels::cpu
