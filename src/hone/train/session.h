#pragma once

#include <memory>

#include "hone/train/callback.h"
#include "hone/train/loop.h"
#include "hone/train/preflight.h"

namespace hone::train {

// One rank's part in Trainer::fit(), from the config to final/.
class Session {
 public:
  Session(const config::Config& config, std::vector<NamedCallback>& callbacks,
          const parallel::Mesh& mesh);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  void run(const TaskFactory& make_task);

  // The parts of run(), for a caller that takes the steps itself. open() writes nothing, and is
  // false if the run has finished already. finish() ends the loop's life and writes final/.
  bool open(const TaskFactory& make_task);
  Loop& start();
  void finish();

 private:
  class TaskCallback;
  struct State;

  bool check_inputs(const TaskFactory& make_task);

  config::Config config_;
  std::vector<NamedCallback>& callbacks_;
  const parallel::Mesh& mesh_;
  plan::Budget budget_;
  const ops::Backend& backend_;

  // Each is made from those before it.
  std::unique_ptr<RunStore> store_;
  std::unique_ptr<Preflight> preflight_;
  std::unique_ptr<State> state_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace hone::train
