#include "hone/plan/forecast.h"

#include <algorithm>

#include "hone/backends/cpu/peak.h"
#include "hone/backends/runtime.h"
#include "hone/base/integers.h"
#include "hone/base/strings.h"
#include "hone/model/cost.h"

namespace hone::plan {
namespace {

// What well-tuned runs of large models report.
constexpr double kAcceleratorEfficiency = 0.4;
// As bench/train.py measures hone.
constexpr double kCpuEfficiency = 0.65;
// Processes of one machine talk through its memory, and machines over 10 Gb/s.
constexpr double kCpuLinkRate = 2e9;
constexpr double kCpuNetworkRate = 1.25e9;

int64_t tokens_per_example(const config::Config& config, int64_t length) {
  if (config.task == "dpo" || (config.task == "reward" && config.reward->labels.empty()))
    return 2 * length;
  const config::Reinforcement* keys = config.reinforcement();
  return keys != nullptr ? length + keys->num_generations * keys->max_new_tokens : length;
}

// For each member of a group, whose ranks are `stride` apart, to get all that the others hold.
double gather_seconds(double bytes, int64_t members, int64_t stride, const Speeds& speeds) {
  double rate = speeds.link_rate;
  if (members * stride > speeds.linked) {
    // The members within a host each carry a part of what leaves it.
    rate = std::min(rate, speeds.network_rate * std::max<int64_t>(speeds.linked / stride, 1));
  }
  return bytes * (members - 1) / members / rate;
}

}  // namespace

Speeds Speeds::of(const config::Accelerators& devices) {
  Speeds speeds{devices.peak_flops, kAcceleratorEfficiency, devices.linked, devices.link_rate,
                devices.network_rate};
  speeds.assumptions.push_back(fmt::format(
      "each {} has {} and reaches {:.0f}% of its published {:g} TFLOP/s in bf16", devices.kind,
      format_bytes(devices.memory), 100 * speeds.efficiency, devices.peak_flops / 1e12));
  speeds.assumptions.push_back(fmt::format(
      "a device sends {:g} GB/s within a group of {}, and {:g} GB/s beyond it; dp and fsdp send "
      "while they compute, and ep and tp do not",
      devices.link_rate / 1e9, devices.linked, devices.network_rate / 1e9));
  if (devices.is_tpu) {
    speeds.assumptions.emplace_back(
        "no TPU has run hone; `--compile` gives the compiler's own figure for the memory");
  }
  return speeds;
}

double int8_speedup(const model::Decoder& decoder) {
  // The share of a step that int8 takes over, and how much of the ratio between the two peaks is
  // left once the factors are turned and rounded. Both are from profiles of SmolLM2-135M on a
  // Zen 5.
  const bool trains_layers = decoder.head.projection.weight.values.requires_grad();
  const double share = trains_layers ? 0.55 : 0.7;
  const double efficiency = 0.9;
  const double ratio = backends::int8_product_speedup();
  return 1 / (1 - share + share / (efficiency * ratio));
}

std::optional<Speeds> Speeds::here(const Resources& resources) {
  if (!resources.gpu.empty()) return std::nullopt;
  const ops::Precision precision = kernel_precision(resources);
  const auto hosts = parallel::Hosts::from_environment();
  Speeds speeds{backends::cpu::measure_peak_flops(precision, resources.threads, 3), kCpuEfficiency,
                hosts.count == 1 ? INT32_MAX : 1, kCpuLinkRate, kCpuNetworkRate};
  speeds.assumptions.push_back(
      fmt::format("a process reaches {:.0f}% of the {:.0f} GFLOP/s just measured on {} threads",
                  100 * speeds.efficiency, speeds.peak_flops / 1e9, resources.threads));
  return speeds;
}

Forecast forecast_step(const config::Config& config, const model::Model& shapes, int64_t length,
                       const parallel::Shape& mesh, const Resources& resources,
                       const Speeds& speeds) {
  const auto [dp, fsdp, ep, tp] = mesh;
  const model::Architecture& a = shapes.decoder.architecture();
  const int64_t example = tokens_per_example(config, length);
  const double tokens = 1.0 * ceil_div(config.data.batch_size, mesh.portions()) * example;
  const model::Flops flops(shapes.decoder);
  // A layer's forward pass is a third of its work.
  const double repeated = (flops.per_token + flops.attention_per_token(length)) / 3 *
                          resources.recomputed_layers / a.layers;
  const double gain =
      resources.precision == config::Precision::kInt8 ? int8_speedup(shapes.decoder) : 1;
  const double compute = tokens * (flops.per_token_in_rows_of(length) + repeated) / tp /
                         (speeds.peak_flops * speeds.efficiency * gain);

  const Memory& shard = resources.memory;
  const double micro_batches = std::ceil(tokens / std::max(resources.micro_batch_tokens, length));
  const double overlapped =
      micro_batches *
          gather_seconds((2.0 * shard.weights + shard.gradients) * fsdp, fsdp, ep * tp, speeds) +
      2 * gather_seconds(shard.gradients, dp, mesh.size() / dp, speeds);
  // Attention and the MLP each sum their outputs, in both directions. A sum is two gathers.
  double awaited = 8 * a.layers * gather_seconds(tokens * a.hidden_size * 4, tp, 1, speeds);
  // A route travels twice in the forward pass, and three times in the backward one. XLA sends each
  // token to all ep ranks and sums what they make of it, in three passes.
  const int64_t trips = resources.is_compiled ? 6 * ep : 5 * a.experts_per_token;
  const int64_t size =
      resources.precision == config::Precision::kBf16 && !resources.gpu.empty() ? 2 : 4;
  awaited += std::ranges::count(a.layer_kinds, true, &model::LayerKind::has_experts) *
             gather_seconds(trips * tokens * a.hidden_size * size, ep, tp, speeds);
  // XLA also moves the weights along ep.
  awaited +=
      resources.is_compiled
          ? micro_batches * gather_seconds((2.0 * shard.weights + shard.gradients), ep, tp, speeds)
          : 0;
  return {config.data.batch_size * example, compute, overlapped + awaited,
          std::max(compute, overlapped) + awaited};
}

}  // namespace hone::plan
