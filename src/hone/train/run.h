#pragma once

#include <string>
#include <vector>

#include "hone/config/config.h"
#include "hone/hub/runs.h"
#include "hone/model/model.h"
#include "hone/train/optim/optimizer.h"

namespace hone::train {

// A run in progress, as callbacks see it.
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

  int64_t step = 0;  // The one under way; in on_start(), the number already done.
  int64_t last_step = 0;
  double step_flops = 0;  // The model's, without recomputation.

  // Once set, the run finishes after this step as if it were the last.
  std::string stop_reason;

  bool is_ending() const { return step >= last_step || !stop_reason.empty(); }
};

}  // namespace hone::train
