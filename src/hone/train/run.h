#pragma once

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

  int64_t step = 0;  // The one under way; in on_start(), the number already done.
  int64_t last_step = 0;
  double step_flops = 0;  // The model's, without recomputation.

  // Once set, the run finishes after this step as if it were the last.
  std::string stop_reason;

  const parallel::Mesh& mesh = parallel::Mesh::alone();

  // Null unless the model is sharded.
  const parallel::Placement* placement_of(const std::string& parameter) const;
  // Whether this is the one rank that counts a piece which lies so. Controllers all do.
  bool counts_here(const parallel::Placement* placement) const;
  // The sum of squares of a piece that lies as `placement` says, or 0 if another process counts it.
  // Mesh::sum() then gives that of the whole tensor.
  double own_squares(const parallel::Placement* placement, const Tensor& piece) const;

  int64_t devices() const { return mesh.shape().size() * context.backend->devices(); }
  bool is_ending() const { return step >= last_step || !stop_reason.empty(); }
};

}  // namespace hone::train
