#pragma once

#include "hone/backends/cpu/kernels/simd.h"

namespace hone::kernels::cpu {

// Each is table.cpp, compiled for one instruction set.
const Simd& simd_avx512_bf16();
const Simd& simd_avx512_vnni();
const Simd& simd_avx512();
const Simd& simd_avx2_vnni();
const Simd& simd_avx2();
const Simd& simd_neon();
const Simd& simd_portable();

// In amx.cpp. Linux saves the tile registers only for a process that asks, and may refuse.
bool may_use_amx();
const Simd& simd_amx_bf16();

}  // namespace hone::kernels::cpu
