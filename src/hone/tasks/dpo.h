#pragma once

#include <array>
#include <unordered_map>

#include "hone/tasks/data_task.h"
#include "hone/tasks/reference.h"

namespace hone::tasks {

// Direct preference optimisation (Rafailov et al., 2023) and its relatives.
class Dpo final : public DataTask {
 public:
  explicit Dpo(const train::TaskSetup& setup) : DataTask(setup), reference_(setup) {}

  train::Step make_step(int64_t step, const train::ModelRunner& runner) override;
  train::Evaluation evaluate(const train::ModelRunner& runner) override;
  train::Evaluation blank_evaluation() const override;
  std::unique_ptr<train::Callback> make_callback() override;

 private:
  struct Tally;

  // Its report has the sums that a Tally takes.
  train::Step compare(const train::ModelRunner& runner, std::span<const data::Example> pairs,
                      Random noise);
  // [pairs, 2] of fp64, with zeros for the pairs that are in none of the batches.
  Tensor reference_sums(const train::ModelRunner& runner, std::span<const data::Example> pairs,
                        std::span<const std::string> keys, std::span<const data::Batch> batches);

  Reference reference_;
  // By the pair's hash: each side's log-probability under the reference.
  std::unordered_map<std::string, std::array<double, 2>> known_;
};

}  // namespace hone::tasks
