#pragma once

#include "hone/data/example.h"
#include "hone/model/decoder.h"

// The head of a reward model, a classifier or a critic.
namespace hone::tasks {

// An example with one prediction, whose target is `label`: at the last token that is not the
// model's padding, as in transformers.
data::Example pooled(std::vector<int32_t> tokens, const model::Architecture& architecture,
                     int32_t label = 0);

// [predictions, labels] of fp64, for a weight of [labels, hidden].
Tensor scores_of(const Tensor& hidden, const Tensor& weight);
// The same shape: the logarithms of the classes' probabilities.
Tensor log_shares(const Tensor& scores);

}  // namespace hone::tasks
