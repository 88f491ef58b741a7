#include "hone/train/run_folder.h"

#include <ranges>

#include "hone/base/log.h"
#include "hone/config/load.h"
#include "hone/hub/source.h"

namespace hone::train {
namespace {

// Renames `path` to `name`, or to the first free name like it.
fs::path set_aside(const fs::path& path, const std::string& name) {
  fs::path place = path.parent_path() / name;
  for (int copy = 2; fs::exists(place); ++copy)
    place.replace_filename(fmt::format("{}.{}", name, copy));
  fs::rename(path, place);
  return place;
}

// checkpoints/ is made first, and marks a folder as a run's from then on.
bool belongs_to_run(const hub::RunLayout& layout) {
  return hub::is_run(layout.root) ||
         (fs::is_directory(layout.checkpoints()) && fs::exists(layout.root / ".lock"));
}

}  // namespace

RunFolder::RunFolder(const config::Config& config)
    : config_(config),
      mirror_(hub::is_address(config.output_dir)
                  ? std::make_unique<hub::RunMirror>(config.output_dir)
                  : nullptr),
      layout_{mirror_ ? mirror_->folder() : fs::path(config.output_dir)} {
  if (fs::exists(layout_.root) && !fs::is_directory(layout_.root)) {
    throw InputError("output_dir: {} is a file; name a folder", config.output_dir);
  }
  if (belongs_to_run(layout_)) {
    lock();
  } else {
    refuse_foreign_files();
  }
}

void RunFolder::lock() {
  lock_.emplace(layout_.root / ".lock", File::Mode::kAppend);
  if (!lock_->try_lock()) {
    throw InputError("output_dir: another run is using {}; wait for it or choose another folder",
                     config_.output_dir);
  }
}

void RunFolder::refuse_foreign_files() const {
  for (const fs::path& path :
       {layout_.config(), layout_.metrics(), layout_.checkpoints(), layout_.final_model(),
        layout_.tokenizer(), layout_.base_model(), layout_.best_model(), layout_.tensorboard(),
        layout_.root / "config.json", layout_.root / "adapter_config.json"}) {
    if (!fs::exists(path) || fs::is_empty(path)) continue;
    if (path == layout_.config() && read_file(path) == config::to_yaml(config_)) continue;
    throw InputError("output_dir: {} is there already and belongs to no run; choose another folder",
                     (config_.output_dir / path.filename()).string());
  }
}

void RunFolder::refuse_changes(const config::Config& saved) const {
  std::vector<config::Change> changes = config::changed_keys(saved, config_);
  std::erase_if(changes, [&](const config::Change& change) {
    const bool is_rate = change.key == "optimizer.learning_rate";
    return config_.checkpoint.allows_change(is_rate ? "schedule"
                                                    : change.key.substr(0, change.key.find('.')));
  });
  if (changes.empty()) return;
  std::string list;
  for (const auto& [key, old_text, new_text] : changes) {
    list +=
        fmt::format("{}{} was {} and is now {}", list.empty() ? "" : ", ", key, old_text, new_text);
  }
  throw InputError(
      "{} holds a {}run with another config: {}; undo that or choose another output_dir",
      config_.output_dir, is_finished() ? "finished " : "", list);
}

std::optional<int64_t> RunFolder::newest_untried_step() const {
  if (mirror_ && !damaged_steps_.empty()) mirror_->pull_older_checkpoint();
  const std::vector<int64_t> steps = layout_.saved_steps();
  if (steps.size() <= damaged_steps_.size()) return std::nullopt;
  return steps[steps.size() - damaged_steps_.size() - 1];
}

std::optional<Resume> RunFolder::find_resume() {
  while (const std::optional<int64_t> untried = newest_untried_step()) {
    const int64_t step = *untried;
    const fs::path folder = layout_.checkpoint(step);
    try {
      model::Checkpoint checkpoint = model::read_checkpoint(folder, model::Files::kAll);
      Progress progress = read_progress(checkpoint, folder);
      refuse_changes(progress.config);
      return Resume{folder, std::move(checkpoint), std::move(progress)};
    } catch (const model::DamagedCheckpoint& damage) {
      log::warn("the checkpoint of step {} is damaged: {}", step, damage.what());
      damaged_steps_.push_back(step);
    }
  }
  if (is_finished()) {
    throw InputError(
        "{} holds a finished run and no checkpoint to go on from; choose another "
        "output_dir, with model.source={} to train it further",
        config_.output_dir, config_.output_dir);
  }
  if (!damaged_steps_.empty()) {
    throw InputError("{}: every checkpoint is damaged; restore one, or remove them to start again",
                     layout_.checkpoints().string());
  }
  return std::nullopt;
}

void RunFolder::clear_unsaved_attempt() const {
  for (const fs::path& folder : {layout_.tokenizer(), layout_.base_model()}) {
    if (fs::exists(folder)) remove_folder_atomically(folder);
  }
}

void RunFolder::begin(const text::Tokenizer* tokenizer, bool resumes) {
  if (!lock_) {
    make_folders(layout_.root);
    lock();
    refuse_foreign_files();  // A whole run may have come and gone since the first look.
  }
  make_folders(layout_.checkpoints());
  remove_leftovers(layout_.root);
  remove_leftovers(layout_.checkpoints());
  if (is_finished()) {
    const std::string name = fmt::format("final-step-{}", layout_.saved_steps().back());
    log::info("the finished model is kept as {}", set_aside(layout_.final_model(), name).string());
  }
  for (const int64_t step : damaged_steps_) {
    set_aside(layout_.checkpoint(step), fmt::format("damaged-{}", step));
  }
  write_file_atomically(layout_.config(), config::to_yaml(config_));
  if (!resumes) clear_unsaved_attempt();
  if (tokenizer != nullptr && !fs::exists(layout_.tokenizer())) {
    StagedFolder staged(layout_.tokenizer());
    tokenizer->save(staged.path());
    staged.commit();
  }
}

void RunFolder::finish(const model::Model& model, const text::Tokenizer* tokenizer) const {
  StagedFolder staged(layout_.final_model());
  model::save(model, tokenizer, staged.path());
  staged.commit();
  publish();
}

void RunFolder::publish() const {
  if (mirror_) mirror_->push(config_.checkpoint.keep);
}

}  // namespace hone::train
