#pragma once

#include "hone/data/sampler.h"
#include "hone/data/splits.h"
#include "hone/train/task.h"

namespace hone::tasks {

// A task on the config's data sets.
class DataTask : public train::Task {
 public:
  explicit DataTask(const train::TaskSetup& setup);

  int64_t steps_per_epoch() const override;
  int64_t longest_row() const override;
  std::string fingerprint() const override;
  bool divides_rows() const override { return true; }
  std::string evaluation_fingerprint() const override;
  int64_t memory(const model::Model& model) const override;
  std::unique_ptr<train::Callback> make_callback() override;

 protected:
  const config::Config& config() const { return config_; }
  const data::Splits& splits() const { return splits_; }
  std::vector<data::Example> examples(int64_t step) const;
  int64_t longest_training_row() const;
  Random dropout_noise(int64_t step) const {
    return Random(config_.seed).fork("dropout").fork(step);
  }

  // `score(dataset)` gives a tally, which has add() and metrics().
  template <class Score>
  train::Evaluation evaluate_sets(const Score& score) const {
    train::Evaluation evaluation;
    std::optional<decltype(score(splits_.train))> all;
    for (const auto& [name, dataset] : splits_.eval) {
      const auto tally = score(dataset);
      evaluation.sets.emplace_back(name, tally.metrics());
      if (all) {
        all->add(tally);
      } else {
        all = tally;
      }
    }
    if (all) evaluation.overall = all->metrics();
    return evaluation;
  }

  // The rows of a set a few at a time, which bounds the memory.
  static void for_each_part(
      const data::Dataset& dataset, int64_t rows,
      const std::function<void(int64_t first, std::vector<data::Example>)>& visit);

 private:
  const config::Config& config_;
  data::Splits splits_;
  std::optional<data::Sampler> sampler_;
};

}  // namespace hone::tasks
