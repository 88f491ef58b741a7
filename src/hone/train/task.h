#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "hone/config/config.h"
#include "hone/model/decoder.h"
#include "hone/text/tokenizer.h"
#include "hone/train/metrics.h"

namespace hone::train {

// What a task is made from. The config and the tokenizer outlive it.
struct TaskSetup {
  const config::Config& config;
  const model::Architecture& architecture;
  const text::Tokenizer* tokenizer;  // May be null.
  int threads = 1;
  bool evaluation_only = false;
};

// How a task is to run the model.
struct Pass {
  const model::Decoder& decoder;
  ops::Context context;
  model::ForwardOptions options;
  int64_t micro_batch_tokens = 0;
};

// Takes one micro-batch's share of the step's loss.
using Backward = std::function<void(const Tensor& loss)>;

struct StepResult {
  Metrics metrics;  // At least `loss` and `tokens`.
  double flops = 0;
};

struct Evaluation {
  Metrics overall;
  config::Named<Metrics> sets;

  // As they are logged: eval_loss, and eval_<set>_loss for a set that the config names.
  Metrics flat() const;
};

// What is trained for: a task makes batches and gives a loss.
class Task {
 public:
  Task() = default;
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  virtual int64_t steps_per_epoch() const = 0;
  virtual int64_t longest_row() const = 0;
  // Changes with the training data.
  virtual std::string fingerprint() const = 0;

  // A function of the step and the weights alone, so that a resume needs nothing from the task.
  virtual StepResult run_step(int64_t step, const Pass& pass, const Backward& backward) = 0;

  virtual Evaluation evaluate(const Pass& pass) = 0;
  // Has the names that evaluate() gives; no sets if there is nothing to evaluate on.
  virtual Evaluation blank_evaluation() const = 0;
};

using TaskFactory = std::function<std::unique_ptr<Task>(const TaskSetup&)>;

}  // namespace hone::train
