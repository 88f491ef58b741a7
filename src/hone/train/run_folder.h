#pragma once

#include <optional>

#include "hone/hub/runs.h"
#include "hone/hub/stores/mirror.h"
#include "hone/train/progress.h"
#include "hone/train/uploader.h"

namespace hone::train {

struct Resume {
  fs::path folder;
  formats::Checkpoint checkpoint;
  Progress progress;
};

// The folder of `output_dir`, held against other processes. Until begin(), nothing in it changes
// and a new one is not made, so bad input leaves no trace. For a bucket, it is a local copy.
class RunFolder {
 public:
  // An InputError if another run holds the folder, or it has files that this run would replace.
  explicit RunFolder(const config::Config& config);

  const hub::RunLayout& layout() const { return layout_; }
  bool is_finished() const;

  // The newest whole checkpoint. Without one, it is an InputError if a fresh start would replace
  // a user's file or an input.
  std::optional<Resume> find_resume();

  void begin(const text::Tokenizer* tokenizer, bool resumes);
  // Follows the first writes, and returns once a bucket has them.
  void publish();
  void finish(const model::Model& model, const text::Tokenizer* tokenizer);

  // If the disk has no room for another checkpoint, this waits until a bucket has those that are
  // here, and removes them.
  void make_room();
  // Removes the old checkpoints. A bucket gets the new one in the background.
  void add_checkpoint(int64_t step);
  // Both throw what an upload threw.
  void poll_uploads();
  void wait_for_uploads();

 private:
  std::optional<int64_t> newest_untried_step() const;
  void lock();
  [[noreturn]] void refuse_foreign(const fs::path& path) const;
  void refuse_foreign_files() const;
  void refuse_inputs_in_run(const Json& value, const std::string& key) const;
  void check_fresh_start() const;
  void clear_unsaved_attempt() const;
  void rotate() const;

  const config::Config& config_;
  std::unique_ptr<hub::RunMirror> mirror_;
  hub::RunLayout layout_;
  std::optional<File> lock_;
  std::vector<int64_t> damaged_steps_;
  std::optional<Uploader> uploader_;
};

}  // namespace hone::train
