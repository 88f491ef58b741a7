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

  train::StepResult run_step(int64_t step, const train::Pass& pass,
                             const train::Backward& backward) override;
  train::Evaluation evaluate(const train::Pass& pass) override;
  train::Evaluation blank_evaluation() const override;
  std::unique_ptr<train::Callback> make_callback() override;

 private:
  struct Tally;

  // Without `backward`, there is no dropout and no graph.
  Tally score(const train::Pass& pass, std::span<const data::Example> pairs, Random noise,
              const train::Backward& backward);
  std::array<double, 2> reference_sums(const train::Pass& pass, const data::Example& pair);

  Reference reference_;
  // By the pair's hash: each side's log-probability under the reference.
  std::unordered_map<std::string, std::array<double, 2>> known_;
};

}  // namespace hone::tasks
