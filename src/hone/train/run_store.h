#pragma once

#include "hone/parallel/remote_folder.h"
#include "hone/train/run_folder.h"

namespace hone::train {

// The run's folder as one rank has it: the leader holds and writes it, and the others only read the
// checkpoint to resume from. All ranks make each call together.
class RunStore {
 public:
  // Looks for a checkpoint, and writes nothing. The config outlives it.
  RunStore(const config::Config& config, const parallel::Mesh& mesh);

  const hub::RunLayout& layout() const { return layout_; }
  // Null for a new run, and after begin().
  Resume* resume() { return resume_ ? &*resume_ : nullptr; }
  // Only the leader knows.
  bool is_finished() const { return folder_ && folder_->is_finished(); }

  // The first writes. The leader calls `add_files` before any of them leave its machine.
  void begin(const text::Tokenizer* tokenizer, const std::function<void()>& add_files);
  // Null but in the leader.
  RunFolder* folder() { return folder_ ? &*folder_ : nullptr; }
  void finish(const model::Model& model, const text::Tokenizer* tokenizer);

 private:
  const parallel::Mesh& mesh_;
  std::optional<RunFolder> folder_;  // The leader's.
  hub::RunLayout layout_;
  std::optional<parallel::RemoteFolder> saved_run_;  // For a host that does not share its disk.
  std::optional<Resume> resume_;
};

}  // namespace hone::train
