#pragma once

#include "hone/model/model.h"
#include "hone/plan/budget.h"

// The config's `auto` values, settled for a budget. Training, evaluation and `hone plan` all get
// theirs here.
namespace hone::plan {

// What the trainer and the task need beside the model.
struct Workload {
  std::optional<int64_t> optimizer_bytes;  // Nothing in an evaluation.
  int64_t task_bytes = 0;
};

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
  std::string gpu;           // Its name, or empty on a CPU.
  bool is_compiled = false;  // By XLA.
  bool saves_in_background = false;

  bool packs_weights() const { return memory.packed_weights > 0; }
};

// Spends memory in this order: on keeping activations, on saving in the background, on packing
// the weights. The model may be without storage.
// It is still whole, and so are the workload's figures; the result is one rank's.
Resources plan_resources(const config::Config& config, const model::Model& model,
                         const Workload& workload, int64_t longest_row, const Budget& budget);

// Of the products, or under int8 of those that are not in 8 bits.
ops::Precision kernel_precision(const Resources& resources);

// What a GPU needs beside the tensors. Otherwise 0.
int64_t program_memory(const Budget& budget);

}  // namespace hone::plan
