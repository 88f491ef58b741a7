#include "hone/plan/budget.h"

#include <algorithm>

#include "hone/backends/runtime.h"
#include "hone/base/error.h"

namespace hone::plan {

Budget Budget::of(const config::Config& config, const parallel::Shape& mesh,
                  const parallel::LocalRank& local_rank) {
  Budget own{mesh, static_cast<int>(config.train.threads.value_or(local_rank.cores)),
             local_rank.memory};
  if (const std::vector<backends::cuda::Card> cards = backends::usable_gpus(config);
      !cards.empty()) {
    own.gpu = std::ranges::min(cards, {}, &backends::cuda::Card::memory);
    own.memory = own.gpu->memory;
  }
  if (const auto& gib = config.train.memory_gib) own.memory = static_cast<int64_t>(*gib * 0x1p30);
  own.is_compiled = backends::uses_xla(config);
  return own;
}

void Budget::move_to_xla(const config::Config& config) {
  if (!is_compiled) return;
  const auto [platform, kind, devices, limit] = backends::xla_devices();
  if (!limit) return;
  mesh = parallel::resolve(devices, {}, 1);
  gpu = {kind, *limit, /*has_bf16=*/true};
  host_memory = parallel::Mesh::alone().local_rank().memory;
  if (!config.train.memory_gib) memory = *limit;
}

config::Precision Budget::resolve(config::Precision precision) const {
  if (precision == config::Precision::kInt8 && gpu && !is_compiled)
    throw InputError("train.precision: hone's CUDA kernels have no int8; use bf16, or device=cpu");
  if (precision != config::Precision::kAuto) return precision;
  const bool has_bf16 = gpu ? gpu->has_bf16 : backends::cpu_has_bf16();
  return has_bf16 ? config::Precision::kBf16 : config::Precision::kFp32;
}

}  // namespace hone::plan
