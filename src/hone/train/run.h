#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "hone/config/config.h"
#include "hone/hub/runs.h"
#include "hone/model/model.h"
#include "hone/ops/backend.h"
#include "hone/parallel/placement.h"
#include "hone/train/optim/optimizer.h"

namespace hone::train {

// A run in progress, as callbacks see it. On a mesh every process has one, with its own pieces of
// the parameters, and only the leader's has a folder to write in.
struct Run {
  const config::Config& config;
  hub::RunLayout folder;
  model::Model& model;
  const text::Tokenizer* tokenizer;  // Null if the data is ready tokens and the model has none.
  std::vector<model::Parameter> trained;
  Optimizer& optimizer;
  ops::Context context;
  int threads = 1;
  std::vector<std::string> evaluation_metrics;  // The names that an evaluation sets, if any.
  std::string evaluation_fingerprint;           // Changes with the evaluation data.
  Json answers;                                 // The latest evaluation's, as Evaluation has them.
  int64_t steps_per_epoch = 0;

  int64_t step = 0;  // The one under way; in on_start(), the number already done.
  int64_t last_step = 0;
  double step_flops = 0;  // The model's, without recomputation.

  // Once set, the run finishes after this step as if it were the last.
  std::string stop_reason;
  // Once set, the run is saved after this step, and ends with this error.
  std::string failure;

  const parallel::Mesh& mesh = parallel::Mesh::alone();

  // Of a callback's tensors that are pieces of another sharded model, by their names in its state.
  std::map<std::string, const parallel::Placement*> other_placements;

  // Null unless the model is sharded.
  const parallel::Placement* placement_of(const std::string& parameter) const;
  // Whether this is the one rank that counts a piece which lies so. Controllers all do.
  bool counts_here(const parallel::Placement* placement) const;
  // The sum of squares of a piece that lies as `placement` says, or 0 if another process counts it.
  // Mesh::sum() then gives that of the whole tensor.
  double own_squares(const parallel::Placement* placement, const Tensor& piece) const;

  int64_t devices() const { return mesh.shape().size() * context.backend->devices(); }
  // Whether it is the mean of one of eval.metrics, which has an interval beside it.
  bool is_score(const std::string& metric) const {
    return std::ranges::count(evaluation_metrics, metric + "/low") > 0;
  }
  bool evaluates_regularly() const {
    return config.train.eval_every > 0 || config.eval.every_epoch;
  }
  // Whether this step has one, even if it is not the last.
  bool has_regular_evaluation() const {
    const int64_t every = config.train.eval_every;
    return (every > 0 && step % every == 0) ||
           (config.eval.every_epoch && step % steps_per_epoch == 0);
  }
  bool is_ending() const { return step >= last_step || !stop_reason.empty(); }
};

}  // namespace hone::train
