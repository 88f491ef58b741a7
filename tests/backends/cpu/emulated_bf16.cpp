// The avx512_bf16 loops for a CPU that has only AVX-512: the same source and the same paths through
// Highway, with the two instructions that the CPU lacks done in software.

#include <hwy/base.h>
#include <immintrin.h>

// Whatever Highway asks for, the compiler may use no more than this.
#define HONE_AVX512 "avx2,bmi,bmi2,f16c,fma,pclmul,aes,avx512f,avx512cd,avx512vl,avx512dq,avx512bw"
#undef HWY_PUSH_ATTRIBUTES
#define HWY_PUSH_ATTRIBUTES(unused) HONE_ALLOW(HONE_AVX512)
#define HONE_ALLOW(features) HWY_PRAGMA(GCC push_options) HWY_PRAGMA(GCC target features)
#undef HWY_POP_ATTRIBUTES
#define HWY_POP_ATTRIBUTES HWY_PRAGMA(GCC pop_options)

HONE_ALLOW(HONE_AVX512)
namespace {

// Unsigned 32-bit lanes, with the compiler's own operators.
using Bits [[gnu::vector_size(64)]] = unsigned;
using Halves [[gnu::vector_size(32)]] = unsigned short;

// Both instructions read and write denormals as zeros.
HWY_INLINE Bits flushed(Bits bits) { return (bits & 0x7f800000) == 0 ? bits & 0x80000000 : bits; }

HWY_INLINE __m512 add_product(__m512 sum, Bits a, Bits b) {
  return __m512(flushed(
      Bits(_mm512_fmadd_ps(__m512(flushed(a)), __m512(flushed(b)), __m512(flushed(Bits(sum)))))));
}

// VDPBF16PS adds the product of each lane's upper halves, then that of the lower ones.
HWY_INLINE __m512 dot_pairs(__m512 sum, __m512bh a, __m512bh b) {
  return add_product(add_product(sum, Bits(a) & 0xffff0000, Bits(b) & 0xffff0000), Bits(a) << 16,
                     Bits(b) << 16);
}

HWY_INLINE __m256i narrowed(__m512 values) {
  const Bits bits = flushed(Bits(values));
  const Bits nearest_even = bits + 0x7fff + (bits >> 16 & 1);
  const Bits result = (bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : nearest_even;
  return __m256i(__builtin_convertvector(result >> 16, Halves));
}

// VCVTNE2PS2BF16 fills the lower half from its second operand.
HWY_INLINE __m512bh convert_two(__m512 upper, __m512 lower) {
  return __m512bh(_mm512_inserti32x8(_mm512_castsi256_si512(narrowed(lower)), narrowed(upper), 1));
}

}  // namespace
HWY_POP_ATTRIBUTES

#define _mm512_dpbf16_ps dot_pairs       // NOLINT(bugprone-reserved-identifier)
#define _mm512_cvtne2ps_pbh convert_two  // NOLINT(bugprone-reserved-identifier)
#define N_AVX3_ZEN4 emulated  // Or the linker would merge these loops with the real ones.
#define HONE_EMULATED
#include <hwy/highway.h>
#undef HWY_ATTR
#define HWY_ATTR __attribute__((target(HONE_AVX512)))
#include "hone/backends/cpu/kernels/simd/table.cpp"  // NOLINT(bugprone-suspicious-include)
