#pragma once

#include <memory>
#include <string>

#include "hone/train/callback.h"

// Each is a CallbackFactory, in the file of its name or in trackers.cpp.
namespace hone::train {

std::unique_ptr<Callback> make_progress(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_jsonl(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_lines(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_tensorboard(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_wandb(const config::Plugin& entry, const std::string& key);
std::unique_ptr<Callback> make_mlflow(const config::Plugin& entry, const std::string& key);

// One that takes the evaluation of eval.at_start as it takes a step.
class StepLogger : public Observer {
 public:
  void before_training(Run& run, const Metrics& metrics) override {
    if (run.config.eval.at_start) after_step(run, metrics);
  }
};

}  // namespace hone::train
