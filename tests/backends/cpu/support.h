#pragma once

#include <gtest/gtest.h>

#include <array>
#include <string>
#include <tuple>
#include <vector>

#include "hone/backends/cpu/kernels/simd.h"

namespace hone::testing {

inline constexpr std::array kTypes = {kernels::Type::kFloat32, kernels::Type::kBFloat16,
                                      kernels::Type::kFloat16};

const char* name_of(kernels::Type type);

// The gap between 1 and the next number.
double epsilon_of(kernels::Type type);

// Those that this CPU runs, and avx512_bf16 emulated where it has only AVX-512.
std::vector<const kernels::cpu::Simd*> instruction_sets();

// Fills the arena's free blocks with NaN, so that a read of unwritten memory shows in the result.
void poison_arena();

// Runs a test on one thread, for each instruction set and precision.
class KernelTest
    : public ::testing::TestWithParam<std::tuple<const kernels::cpu::Simd*, kernels::Type>> {
 public:
  static auto every_precision() {
    return ::testing::Combine(::testing::ValuesIn(instruction_sets()), ::testing::ValuesIn(kTypes));
  }
  static auto fp32_alone() {
    return ::testing::Combine(::testing::ValuesIn(instruction_sets()),
                              ::testing::Values(kernels::Type::kFloat32));
  }
  static std::string name(const ::testing::TestParamInfo<ParamType>& test);

 protected:
  void SetUp() override;
  static kernels::Type precision() { return std::get<1>(GetParam()); }
};

}  // namespace hone::testing
