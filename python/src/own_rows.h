#pragma once

#include "hone/base/random.h"
#include "hone/data/example.h"
#include "hone/train/run.h"
#include "hone/train/task.h"

// Rows that the caller hands over for one pass, in place of the config's data.
namespace hone::python {

// For a config without data.train. `evaluator` may be null.
std::unique_ptr<train::Task> make_task_without_data(const train::TaskSetup& setup,
                                                    std::unique_ptr<train::Task> evaluator);

// None is cut or dropped: a row that is too long or has nothing to score is an InputError.
std::vector<data::Example> read_rows(const Json& rows, const train::Run& run);

// For each row, a factor on the loss of each of its scored tokens: train.loss_reduction's, times
// the row's entry in `given`, which is a number or a list of them. `given` may be null.
std::vector<std::vector<float>> token_weights(std::span<const data::Example> rows,
                                              const Json& given, config::LossReduction reduction);

// The rows and the weights outlive it.
train::Step learn_from(std::span<const data::Example> rows,
                       std::span<const std::vector<float>> weights, Random noise,
                       const train::ModelRunner& runner);

// Of each row's scored tokens.
std::vector<std::vector<float>> log_probabilities_of(std::span<const data::Example> rows,
                                                     const train::ModelRunner& runner);

}  // namespace hone::python
