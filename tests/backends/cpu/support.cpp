#include "backends/cpu/support.h"

#include <cstring>

#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/threads.h"

namespace hone::kernels::cpu {
const Simd& simd_emulated_bf16();
}

namespace hone::testing {

using kernels::Type;
namespace cpu = kernels::cpu;

const char* name_of(Type type) {
  if (type == Type::kFloat32) return "fp32";
  return type == Type::kBFloat16 ? "bf16" : "fp16";
}

double epsilon_of(Type type) {
  if (type == Type::kFloat32) return 0x1p-23;
  return type == Type::kBFloat16 ? 0x1p-7 : 0x1p-10;
}

std::vector<const cpu::Simd*> instruction_sets() {
  std::vector<const cpu::Simd*> sets = cpu::available_simd();
#ifdef __x86_64__
  if (sets.front()->name.starts_with("avx512") && !sets.front()->native_bf16) {
    static cpu::Simd emulated = cpu::simd_emulated_bf16();
    emulated.to_int8_column = sets.front()->to_int8_column;  // Its own need VNNI.
    emulated.to_int4_column = sets.front()->to_int4_column;
    emulated.multiply_int8 = sets.front()->multiply_int8;
    sets.push_back(&emulated);
  }
#endif
  return sets;
}

void poison_arena() {
  // The arena hands out the smallest block that fits, so each size reaches other gaps.
  std::vector<kernels::arena::Buffer<char>> blocks;
  for (int64_t size = 64; size <= 1 << 20; size *= 2) {
    for (int i = 0; i < 3; ++i) {
      blocks.push_back(kernels::arena::buffer<char>(size));
      std::memset(blocks.back().get(), 0xff, size);
    }
  }
}

std::string KernelTest::name(const ::testing::TestParamInfo<ParamType>& test) {
  return std::string(std::get<0>(test.param)->name) + "_" + name_of(std::get<1>(test.param));
}

void KernelTest::SetUp() {
  cpu::use_simd(*std::get<0>(GetParam()));
  cpu::set_thread_count(1);
}

}  // namespace hone::testing
