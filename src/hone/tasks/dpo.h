#pragma once

#include <array>
#include <unordered_map>

#include "hone/tasks/reference.h"
#include "hone/tasks/row_task.h"

namespace hone::tasks {

// Direct preference optimisation (Rafailov et al., 2023) and its relatives.
class Dpo final : public RowTask {
 public:
  explicit Dpo(const train::TaskSetup& setup) : RowTask(setup), reference_(setup) {}

  std::unique_ptr<train::Callback> make_callback() override;

 private:
  train::Step step_on(const train::ModelRunner& runner, std::span<const data::Example> pairs,
                      Random noise) override;
  Means means_of(const train::Metrics& sums, double rows) const override;
  // [pairs, 2] of fp64, with zeros for the pairs that are in none of the batches.
  Tensor reference_sums(const train::ModelRunner& runner, std::span<const data::Example> pairs,
                        std::span<const std::string> keys, std::span<const data::Batch> batches);

  Reference reference_;
  // By the pair's hash: each side's log-probability under the reference.
  std::unordered_map<std::string, std::array<double, 2>> known_;
};

}  // namespace hone::tasks
