#include "hone/backends/cpu/kernels/simd.h"

#include <fmt/ranges.h>
#include <hwy/targets.h>

#include <string>

#include "hone/backends/cpu/kernels/simd/tables.h"
#include "hone/base/error.h"
#include "hone/base/os/calls.h"
#include "hone/base/strings.h"

namespace hone::kernels::cpu {

std::vector<const Simd*> available_simd() {
  std::vector<const Simd*> tables;
#if HWY_ARCH_X86_64
  const int64_t targets = hwy::SupportedTargets();
  // Highway names the same bf16 instructions after Intel's or AMD's first CPU with them.
  if (targets & (HWY_AVX3_ZEN4 | HWY_AVX3_SPR)) {
    if (may_use_amx()) tables.push_back(&simd_amx_bf16());
    tables.push_back(&simd_avx512_bf16());
  }
  if (targets & HWY_AVX3) {
    if (__builtin_cpu_supports("avx512vnni")) tables.push_back(&simd_avx512_vnni());
    tables.push_back(&simd_avx512());
  }
  if (targets & HWY_AVX2) {
    if (__builtin_cpu_supports("avxvnni")) tables.push_back(&simd_avx2_vnni());
    tables.push_back(&simd_avx2());
  }
#elif HWY_ARCH_ARM_A64
  const os::ArmFeatures features = os::arm_features();
  if (features.dotprod && features.i8mm && features.bf16) tables.push_back(&simd_neon_bf16());
  if (features.dotprod) tables.push_back(&simd_neon_dotprod());
  tables.push_back(&simd_neon());
#endif
  tables.push_back(&simd_portable());
  return tables;
}

namespace {

const Simd* choose() {
  const auto wanted = environment("HONE_ISA");
  std::vector<std::string_view> names;
  for (const Simd* table : available_simd()) {
    if (!wanted || table->name == lowercase(*wanted)) return table;
    names.push_back(table->name);
  }
  throw InputError("HONE_ISA={}: this CPU has no such instruction set; choose from {}", *wanted,
                   fmt::join(names, ", "));
}

const Simd*& current() {
  static const Simd* table = choose();
  return table;
}

}  // namespace

const Simd& simd() { return *current(); }

void use_simd(const Simd& choice) { current() = &choice; }

}  // namespace hone::kernels::cpu
