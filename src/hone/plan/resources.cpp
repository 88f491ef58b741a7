#include "hone/plan/resources.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "hone/backends/runtime.h"
#include "hone/base/integers.h"
#include "hone/model/adaptation.h"
#include "hone/model/cost.h"
#include "hone/model/quantization.h"
#include "hone/plan/activations.h"

namespace hone::plan {
namespace {

// A limit that the config gives is the run's own.
constexpr double kShareOfGivenLimit = 0.98;
// For CUDA's context, its libraries' code and their workspaces.
constexpr int64_t kCudaMemory = int64_t{1} << 30;
// Packing gains a few percent, which is not worth crowding a machine for.
constexpr double kPackedShare = 0.25;

// With their gradients.
void add_weights(const model::Decoder& decoder, Memory& memory) {
  for (const Tensor& stored : base_storage(decoder)) memory.weights += stored.nbytes();
  for (const model::Parameter& parameter : decoder.parameters()) {
    if (is_adaptation(decoder, parameter)) memory.weights += parameter.value.nbytes();
    if (parameter.value.requires_grad()) memory.gradients += parameter.value.nbytes();
  }
}

// What is left of the whole once the other ep ranks' experts are gone.
Memory part_of_ep_rank(const model::Decoder& decoder, Memory memory, int ep) {
  if (ep == 1) return memory;
  const auto [weights, trained] = model::expert_bytes(decoder);
  const auto lose = [&](int64_t& bytes, int64_t gone, int64_t of) {
    if (of > 0) bytes -= std::llround(static_cast<double>(bytes) * gone / of * (ep - 1) / ep);
  };
  lose(memory.task, weights, memory.weights);
  lose(memory.weights, weights, memory.weights);
  lose(memory.optimizer, trained, memory.gradients);
  lose(memory.gradients, trained, memory.gradients);
  return memory;
}

int64_t gathered_memory(const model::Decoder& decoder, const Memory& whole) {
  int64_t tables = 0;
  for (const auto& [name, value, role] : decoder.parameters()) {
    const bool is_table = role == model::Role::kEmbedding || role == model::Role::kHead;
    if (is_table) tables += value.nbytes() * (value.requires_grad() ? 2 : 1);
  }
  return tables + 2 * (whole.weights + whole.gradients - tables) / decoder.architecture().layers;
}

// In int8, each direction has a byte of its own, and trained weights are packed too.
int64_t packed_memory(const model::Decoder& decoder, config::Precision precision) {
  const bool is_narrow =
      precision == config::Precision::kBf16 || precision == config::Precision::kInt8;
  const auto bytes_of = [&](const Tensor& weight) -> int64_t {
    if (weight.requires_grad() && precision != config::Precision::kInt8) return 0;
    return weight.numel() * (is_narrow ? 2 : weight.element_size());
  };
  int64_t bytes = bytes_of(decoder.head.projection.weight.values);
  for (const model::Parameter& parameter : decoder.parameters()) {
    if (parameter.role == model::Role::kLinear && !is_quantized(decoder, parameter))
      bytes += bytes_of(parameter.value);
  }
  return bytes;
}

// Enough rows for the products to run near the peak; more would only cost memory. A narrow model
// needs more, or its threads would wait for each other, and a GPU for its launches. Packing whole
// rows into a fixed size needs more too, to waste little.
int64_t micro_batch_tokens_for(const model::Architecture& architecture, const Budget& budget) {
  const uint64_t width = architecture.hidden_size;
  if (budget.gpu && !budget.is_compiled)
    return std::clamp<int64_t>(std::bit_floor((1 << 24) / width), 4096, 16384);
  int64_t factor = 1;
  if (budget.is_compiled) factor = budget.gpu ? 8 : 4;
  return factor * std::clamp<int64_t>(std::bit_floor((1 << 19) / width), 512, 4096);
}

void check_8_bits(const config::Config& config, const model::Decoder& decoder,
                  const Resources& plan) {
  if (config.optimizer.state_bits == 8 && plan.is_compiled)
    throw InputError("optimizer.state_bits: XLA keeps the state in 32 bits; remove the key");
  if (plan.precision != config::Precision::kInt8 || decoder.quantization.is_none()) return;
  throw InputError("train.precision: int8 does not apply to quantised weights; use `auto`{}",
                   config.model.quantize ? ", or remove model.quantize" : "");
}

void plan_saving(const config::Checkpoint& saving, const Budget& budget,
                 const std::function<bool(int64_t)>& has_room_for, Resources& plan) {
  if (saving.every <= 0 && saving.every_minutes <= 0) return;
  // Gradients weigh what their weights do. Replicas share the writing.
  const int64_t saved = (plan.memory.gradients + plan.memory.optimizer) / budget.mesh.dp;
  // One host may have to write all of it.
  plan.saves_in_background = budget.host_memory
                                 ? 2 * saved * budget.mesh.size() < *budget.host_memory
                                 : has_room_for(saved);
  if (plan.saves_in_background && !budget.host_memory) plan.memory.checkpoint_copy = saved;
}

}  // namespace

ops::Precision kernel_precision(const Resources& resources) {
  const config::Precision precision = resources.precision;
  if (precision == config::Precision::kFp16) return ops::Precision::kFloat16;
  const bool has_bf16 = !resources.gpu.empty() || backends::cpu_has_bf16();
  const bool rounds =
      precision == config::Precision::kBf16 || (precision == config::Precision::kInt8 && has_bf16);
  return rounds ? ops::Precision::kBFloat16 : ops::Precision::kFloat32;
}

int64_t program_memory(const Budget& budget) {
  return budget.gpu && !budget.is_compiled ? std::min(kCudaMemory, budget.gpu->memory / 16) : 0;
}

Resources plan_resources(const config::Config& config, const model::Model& model,
                         const Workload& workload, int64_t longest_row, const Budget& budget) {
  const auto [dp, fsdp, ep, tp] = budget.mesh;
  const config::Train& train = config.train;
  Resources plan{.threads = budget.threads,
                 .precision = budget.resolve(train.precision),
                 .micro_batch_tokens = train.micro_batch_tokens.value_or(
                     micro_batch_tokens_for(model.decoder.architecture(), budget)),
                 .memory_limit = budget.memory,
                 .gpu = budget.gpu ? budget.gpu->name : "",
                 .is_compiled = budget.is_compiled};
  check_8_bits(config, model.decoder, plan);
  Memory& memory = plan.memory;
  if (budget.gpu && !budget.is_compiled) memory.program = program_memory(budget);
  memory.task = workload.task_bytes;
  memory.optimizer = workload.optimizer_bytes.value_or(0);
  add_weights(model.decoder, memory);
  // XLA cuts a matrix into equal parts, and each has a side as long as the model is wide.
  const int64_t shards =
      plan.is_compiled ? std::gcd(model.decoder.architecture().hidden_size, fsdp * ep) : fsdp;
  const Memory along_ep = part_of_ep_rank(model.decoder, memory, ep);
  if (fsdp > 1 || shards > 1) memory.gathered = gathered_memory(model.decoder, along_ep) / tp;
  const double kept_share = static_cast<double>(along_ep.weights) / memory.weights;
  for (const auto part : {&Memory::weights, &Memory::gradients, &Memory::optimizer, &Memory::task})
    memory.*part = (plan.is_compiled ? memory : along_ep).*part / (shards * tp);
  const auto has_room_for = [&](int64_t bytes) {
    return memory.total() + bytes <=
           (train.memory_gib ? kShareOfGivenLimit : kShareOfMachine) * plan.memory_limit;
  };

  const int64_t layers = model.decoder.architecture().layers;
  const auto tokens_in = [&](int64_t limit) {
    const int64_t rows =
        std::min(ceil_div(config.data.batch_size, budget.mesh.portions()), limit / longest_row + 1);
    return std::clamp(limit, longest_row, rows * longest_row);
  };
  const auto activations = [&](int64_t limit, int64_t recomputed_layers) {
    return activation_memory(model, {tokens_in(limit), recomputed_layers, kernel_precision(plan)},
                             budget);
  };
  int64_t& limit = plan.micro_batch_tokens;
  // Each micro-batch gathers every layer twice, so fewer are faster.
  for (int doubled = 0; fsdp > 1 && !train.micro_batch_tokens && doubled < 2; ++doubled) {
    if (has_room_for(activations(2 * limit, 0))) limit *= 2;
  }
  const auto shrink_to = [&](int64_t least, int64_t recomputed_layers) {
    if (!budget.gpu || plan.is_compiled || train.micro_batch_tokens) return;
    while (limit > least && !has_room_for(activations(limit, recomputed_layers)))
      limit = std::max(limit / 2, least);
  };
  if (train.remat == config::Remat::kFull || plan.is_compiled) plan.recomputed_layers = layers;
  // Down to this size, a smaller micro-batch costs a GPU less than computing layers again does.
  constexpr int64_t kLeastOnGpu = 2048;
  shrink_to(kLeastOnGpu, plan.recomputed_layers);
  while (train.remat == config::Remat::kAuto && plan.recomputed_layers < layers &&
         !has_room_for(activations(limit, plan.recomputed_layers))) {
    ++plan.recomputed_layers;
  }
  shrink_to(longest_row, plan.recomputed_layers);
  // Evaluation keeps no layer's activations either.
  memory.activations =
      activations(limit, workload.optimizer_bytes ? plan.recomputed_layers : layers);

  plan_saving(config.checkpoint, budget, has_room_for, plan);
  const auto packed =
      static_cast<int64_t>(kept_share * packed_memory(model.decoder, plan.precision)) / tp;
  if (fsdp == 1 && !budget.gpu && !plan.is_compiled && train.kernels == config::Kernels::kFused &&
      has_room_for(packed) && packed <= kPackedShare * plan.memory_limit) {
    memory.packed_weights = packed;
  }
  return plan;
}

}  // namespace hone::plan
