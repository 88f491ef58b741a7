#pragma once

#include <functional>
#include <memory>
#include <string>

#include "hone/train/metrics.h"
#include "hone/train/run.h"

namespace hone::train {

// What a callback keeps in checkpoints.
struct CallbackState {
  Json values = Json::object();
  // On a mesh, one under a trained parameter's name is a piece like that parameter's. Of all else,
  // the leader's is saved.
  NamedTensors tensors;
};

// The Trainer calls these in the order in which they stand here. An exception ends the run and
// saves nothing more. On a mesh, callbacks run in every process and get the same metrics; loggers
// run in the leader alone.
class Callback {
 public:
  Callback() = default;
  Callback(const Callback&) = delete;
  Callback& operator=(const Callback&) = delete;
  virtual ~Callback() = default;

  // Before anything is written: throw an InputError if the options do not suit the run.
  virtual void check(const Run& /*run*/) {}
  // On a resume, if the checkpoint has a state from this callback.
  virtual void load(const CallbackState& /*state*/) {}
  virtual void on_start(Run& /*run*/) {}
  // With the evaluation of a new run's model, under eval.metrics or eval.at_start.
  virtual void before_training(Run& /*run*/, const Metrics& /*metrics*/) {}

  // If no callback does, the gradient's norm is read from the device together with the loss.
  virtual bool may_change_gradients() const { return true; }
  // The step's gradients are whole and may be changed; `loss`, `learning_rate` and `tokens` are
  // set. A step whose fp16 gradients overflowed skips this, before_update() and the update.
  virtual void after_backward(Run& /*run*/, Metrics& /*metrics*/) {}
  // `grad_norm` is set, and the gradients are not yet clipped.
  virtual void before_update(Run& /*run*/, Metrics& /*metrics*/) {}
  // `seconds` is set: the step's time so far.
  virtual void after_update(Run& /*run*/, Metrics& /*metrics*/) {}
  virtual void after_evaluation(Run& /*run*/, Metrics& /*metrics*/) {}
  // The metrics are complete.
  virtual void after_step(Run& /*run*/, const Metrics& /*metrics*/) {}

  // Before each checkpoint, after the step's other calls. The Trainer copies the tensors.
  virtual CallbackState save() { return {}; }
  // After the last step, unless a signal or an error ended the run.
  virtual void on_finish(Run& /*run*/) {}
};

// A callback that leaves the gradients as they are.
class Observer : public Callback {
 public:
  bool may_change_gradients() const final { return false; }
};

// Reads the entry's options with config::parse_into(), whose prefix is `key`, and does no more.
using CallbackFactory =
    std::function<std::unique_ptr<Callback>(const config::Plugin& entry, const std::string& key)>;

// Makes a name usable in a config's `callbacks:` or `loggers:`.
void register_callback(const std::string& name, CallbackFactory factory);
void register_logger(const std::string& name, CallbackFactory factory);

struct NamedCallback {
  std::string name;  // Unique in a run; its state is saved under it.
  std::unique_ptr<Callback> callback;
  bool is_logger = false;
};

// All that the config asks for, in calling order: the check of the loss, sparsity, `callbacks:`,
// `loggers:`. An unknown name or option is an InputError.
std::vector<NamedCallback> make_callbacks(const config::Config& config);

void remove_loggers(std::vector<NamedCallback>& callbacks);

}  // namespace hone::train
