#pragma once

#include <nanobind/nanobind.h>

#include "hone/train/session.h"

namespace hone::python {

// A run in this process whose steps the caller takes. See hone.Loop.
class OwnLoop {
 public:
  using Figures = std::vector<train::Metrics::Entry>;

  OwnLoop(config::Config config, nanobind::handle host);

  // With null for `rows`, the task's own batch for this step.
  Figures forward_backward(const Json& rows, const Json& weights);
  std::vector<std::vector<float>> log_probabilities(const Json& rows);
  Figures step();
  Json sample(Json order);
  // Returns the checkpoint's folder.
  std::string save();
  // Saves unless a step failed, writes final/ at the run's end, and lets go of the run's folder.
  void close();

  int64_t steps_done() const { return steps_done_; }
  bool is_done() const { return loop_ == nullptr || is_ending_; }

 private:
  // An InputError once the loop is closed or broken.
  train::Loop& ready();
  void note_progress();

  config::Config config_;
  std::vector<train::NamedCallback> callbacks_;
  std::unique_ptr<train::Session> session_;
  train::Loop* loop_ = nullptr;
  bool is_in_step_ = false;  // It stays set if the step fails, which may leave the weights bad.
  bool is_ending_ = false;
  int64_t steps_done_ = 0;
  // Since the last step. They keep each call's random numbers apart.
  int64_t passes_ = 0;
  int64_t samplings_ = 0;
};

}  // namespace hone::python
