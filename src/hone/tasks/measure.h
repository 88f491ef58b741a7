#pragma once

#include "hone/data/batching.h"
#include "hone/train/step.h"

// Passes without gradients, for figures that a step needs of all its rows before its first loss.
namespace hone::tasks {

// Gives one tensor of [predictions] for each figure.
using Figures = std::function<Tensors(const train::ModelRunner&, const ops::Batch&)>;
// By example, figure and prediction. An example with nothing to score has no figures.
using Measures = std::vector<std::vector<std::vector<double>>>;

// All processes call it with the same groups; each computes a portion, and gets the whole.
Measures measure(const train::ModelRunner& runner, std::span<const data::Group> groups,
                 int64_t most_tokens, const Figures& figures);
// All processes call it, each with groups of its own.
Measures measure_own(const train::ModelRunner& runner, std::span<const data::Group> groups,
                     int64_t most_tokens, const Figures& figures, data::Portion portion = {});

}  // namespace hone::tasks
