#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "hone/base/error.h"
#include "hone/config/config.h"
#include "hone/formats/load.h"
#include "hone/parallel/mesh.h"
#include "hone/text/tokenizer.h"
#include "hone/train/step.h"

namespace hone::train {

class Callback;
struct Run;

// A task's failure that leaves the weights good, such as that of a program it calls. The Trainer
// saves the run before it passes this on.
class TaskError : public Error {
 public:
  using Error::Error;
};

// What a task is made from. The config and the tokenizer outlive it.
struct TaskSetup {
  const config::Config& config;
  const model::Architecture& architecture;
  const text::Tokenizer* tokenizer;  // May be null.
  int threads = 1;
  bool evaluation_only = false;
  const parallel::Mesh& mesh = parallel::Mesh::alone();
  const ops::Backend& backend = ops::host();

  // How to load a model of the task's own, and what to do with it then.
  formats::Content content() const;
  model::Decoder& place(model::Decoder& decoder,
                        ops::Precision precision = ops::Precision::kFloat32) const;
};

// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Evaluation {
  Metrics overall;
  config::Named<Metrics> sets;
  Json answers = Json::array();  // Under eval.metrics: a line of answers.jsonl for each row.

  // As they are logged: eval_loss, and eval_<set>_loss for a set that the config names.
  Metrics flat() const;
};

// What is trained for: a task makes each step's batches, and gives a loss for each of them.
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

  // A function of the step and the weights alone, so that a resume needs nothing from the task but
  // what its callback saves.
  virtual Step make_step(int64_t step, const ModelRunner& runner) = 0;

  // Whether it needs neither the weights nor other ranks, so that it can be made a step early.
  virtual bool knows_steps_ahead() const { return false; }

  virtual Evaluation evaluate(const ModelRunner& runner) = 0;
  // Has the names that evaluate() gives; no sets if there is nothing to evaluate on.
  virtual Evaluation blank_evaluation() const = 0;

  // Whether each process of a mesh computes only its portion of the rows, and all report the
  // figures of the whole. A task that does not can still run on tp alone.
  virtual bool divides_rows() const { return false; }
  // Changes with the evaluation data.
  virtual std::string evaluation_fingerprint() const { return {}; }

  // For each of its rewards, a map of its files to their checksums: "" is the one that the config
  // names, and the others are relative to it.
  virtual Json reward_files() { return {}; }
  // The checksums of its tools' and its environment's files, by their names.
  virtual Json tool_files() { return {}; }

  // Loads the models that it trains beside the run's own, before a checkpoint is restored.
  virtual void join(Run& /*run*/) {}

  // Bytes that it holds beside the model and one micro-batch, for the plan.
  virtual int64_t memory(const model::Model& /*model*/) const { return 0; }
  // For a task with files or a state of its own. It is called before the config's, and may be null.
  virtual std::unique_ptr<Callback> make_callback();
};

using TaskFactory = std::function<std::unique_ptr<Task>(const TaskSetup&)>;

}  // namespace hone::train
