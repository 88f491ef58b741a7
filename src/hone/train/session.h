#pragma once

#include "hone/parallel/remote_folder.h"
#include "hone/train/callback.h"
#include "hone/train/resources.h"
#include "hone/train/run_folder.h"

namespace hone::train {

// One process's part in Trainer::fit(), from the config to final/.
class Session {
 public:
  Session(const config::Config& config, std::vector<NamedCallback>& callbacks,
          const parallel::Mesh& mesh);

  void run(const TaskFactory& make_task);

 private:
  const text::Tokenizer* tokenizer() const { return tokenizer_ ? &*tokenizer_ : nullptr; }

  // False if the run has finished already.
  bool prepare(const TaskFactory& make_task);
  void find_resume();
  void read_inputs(const TaskFactory& make_task);
  model::Model load_model(model::Content content) const;
  void load_weights();
  void begin();

  const config::Config& config_;
  std::vector<NamedCallback>& callbacks_;
  const parallel::Mesh& mesh_;
  Allotment allotment_;
  at::Device device_ = at::kCPU;

  std::optional<RunFolder> folder_;  // The leader's.
  hub::RunLayout layout_;
  std::optional<parallel::RemoteFolder> saved_run_;
  std::optional<Resume> resume_;

  std::optional<text::Tokenizer> tokenizer_;
  std::optional<model::Model> shapes_;
  std::optional<TaskSetup> setup_;
  std::unique_ptr<Task> task_;
  Progress progress_;

  std::optional<model::Model> model_;
  std::optional<model::Model> unspread_;  // Until its base is pinned.
  Resources resources_;
};

}  // namespace hone::train
