#include "hone/plan/budget.h"

#include <algorithm>

#include "hone/backends/runtime.h"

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
  own.is_tpu = config.device == "tpu";
  return own;
}

config::Precision Budget::resolve(config::Precision precision) const {
  if (precision != config::Precision::kAuto) return precision;
  const bool has_bf16 = gpu ? gpu->has_bf16 : is_tpu || backends::cpu_has_bf16();
  return has_bf16 ? config::Precision::kBf16 : config::Precision::kFp32;
}

config::Hardware find_hardware(bool cpu_only) {
  config::Config config;
  if (cpu_only) config.device = "cpu";
  const int gpus = backends::count_gpus_apart(config);
  const auto hosts = parallel::Hosts::from_environment();
  const int devices = hosts.count * (hosts.are_single_processes ? 1 : std::max(gpus, 1));
  if (gpus > 0)
    return {devices, fmt::format("the {} GPU{} here", devices, devices == 1 ? "" : "s")};
  if (devices == 1) return {};
  return {devices, fmt::format("one process on each of {} hosts", devices)};
}

}  // namespace hone::plan
