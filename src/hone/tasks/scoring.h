#pragma once

#include "hone/train/task.h"

// What the tasks share in running a batch.
namespace hone::tasks {

// The decoder's output at a batch's predictions, and the context in which to apply its head.
struct Outputs {
  Tensor hidden;
  ops::Context context;
};

// With dropout, if the pass has any.
Outputs training_outputs(const train::Pass& pass, const data::Batch& batch);
// Without dropout or a graph; the caller turns gradients off for the head.
Outputs plain_outputs(const train::Pass& pass, const model::Decoder& decoder,
                      const data::Batch& batch);

// One for each prediction, without dropout or a graph.
Tensor plain_log_probabilities(const train::Pass& pass, const model::Decoder& decoder,
                               const data::Batch& batch, double temperature = 1);

// A meeting, which makes each figure the sum over all processes' rows.
void sum_over_portions(const train::Pass& pass, std::initializer_list<double*> figures);

// A run of a batch's predictions that belong to one example.
struct RowSpan {
  int32_t row;
  int64_t first;
  int64_t count;

  Tensor of(const Tensor& all) const { return all.narrow(0, first, count); }
};

std::vector<RowSpan> row_spans(const data::Batch& batch);

}  // namespace hone::tasks
