#pragma once

#include "hone/config/config.h"
#include "hone/model/model.h"
#include "hone/train/device.h"
#include "hone/train/optim/optimizer.h"
#include "hone/train/task.h"

// The config's `auto` values, settled for this machine.
namespace hone::train {

// Of its memory. The rest is left to the system, and to the estimate's error.
inline constexpr double kShareOfMachine = 0.85;

// Starts the threads and returns their number. A device that cannot be used is an InputError.
int start_device(const config::Config& config);

// What one process of a mesh has to itself.
struct Allotment {
  parallel::Shape mesh;
  int threads = 1;
  int64_t memory = 0;  // The GPU's, if it has one.
  std::optional<ops::gpu::Card> gpu;

  config::Precision resolve(config::Precision precision) const;

  static Allotment of(const config::Config& config, const parallel::Shape& mesh,
                      const parallel::Seat& seat);
};

config::Precision resolve_precision(config::Precision precision);

// Estimates, in bytes.
struct Memory {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t gathered = 0;  // Under fsdp: the tables and two layers, whole.
  int64_t packed_weights = 0;
  int64_t checkpoint_copy = 0;
  int64_t task = 0;  // Such as a teacher, or the cache of rollouts.
  int64_t program = int64_t{200} << 20;

  int64_t total() const {
    return weights + gradients + optimizer + activations + gathered + packed_weights +
           checkpoint_copy + task + program;
  }
};

struct Resources {
  int threads = 1;
  config::Precision precision = config::Precision::kFp32;
  int64_t micro_batch_tokens = 0;
  int64_t recomputed_layers = 0;
  int64_t memory_limit = 0;
  Memory memory;
  std::string gpu;  // Its name, or empty on a CPU.

  bool packs_weights() const { return memory.packed_weights > 0; }
  bool saves_in_background() const { return memory.checkpoint_copy > 0; }
};

// Spends memory in this order: on keeping activations, on saving in the background, on packing
// frozen weights. The model may be without storage. With no optimizer, it plans for evaluation.
Resources plan_resources(const config::Config& config, const model::Model& model,
                         const Optimizer* optimizer, int64_t longest_row, int64_t task_memory = 0);
// For one process. The model and the optimizer are still whole.
Resources plan_resources(const config::Config& config, const model::Model& model,
                         const Optimizer* optimizer, int64_t longest_row, int64_t task_memory,
                         const Allotment& allotment);

// Packs the frozen weights, if the plan has room for them.
Pass make_pass(const config::Config& config, model::Model& model, const Resources& resources);

}  // namespace hone::train
