#pragma once

#include "hone/tasks/next_token.h"

namespace hone::tasks {

// Learns a teacher's whole distribution at each scored token of the data.
class Distill final : public NextToken {
 public:
  explicit Distill(const train::TaskSetup& setup);

  static int64_t teacher_memory(const config::Distill& keys);

 private:
  TokenLosses loss_of(const train::ModelRunner& runner, const ops::Batch& batch,
                      const Tensor& weights) override;

  std::optional<model::Decoder> teacher_;
};

}  // namespace hone::tasks
