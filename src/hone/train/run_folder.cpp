#include "hone/train/run_folder.h"

#include <nlohmann/json.hpp>

#include <ranges>

#include "hone/base/log.h"
#include "hone/base/own_files.h"
#include "hone/config/load.h"
#include "hone/formats/save.h"
#include "hone/hub/run_mark.h"
#include "hone/hub/source.h"

namespace hone::train {
namespace {

// What hone may rename, replace or remove in a run's folder.
std::vector<fs::path> places_of_run(const hub::RunLayout& layout) {
  return {layout.config(),    layout.metrics(),    layout.checkpoints(), layout.final_model(),
          layout.tokenizer(), layout.base_model(), layout.best_model(),  layout.tensorboard()};
}

// The folders that an attempt writes before its first checkpoint, and the next one writes anew.
std::vector<fs::path> folders_of_attempt() {
  return {hub::RunLayout{}.tokenizer(), hub::RunLayout{}.base_model()};
}

bool holds_nothing(const fs::path& path) {
  return is_vacant(path) || (fs::is_regular_file(path) && fs::is_empty(path));
}

bool lies_in(const std::string& source, const fs::path& place) {
  if (hub::is_address(source)) return (source + "/").starts_with(place.string() + "/");
  std::error_code unreadable;
  if (!fs::exists(source, unreadable) || !fs::exists(place)) return false;
  return (fs::canonical(source) / "").string().starts_with((fs::canonical(place) / "").string());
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
  if (hub::is_marked_run(layout_.root)) {
    lock();
  } else {
    refuse_foreign_files();
  }
}

void RunFolder::lock() {
  lock_.emplace(layout_.root / hub::kRunLock, File::Mode::kAppend);
  if (!lock_->try_lock()) {
    throw InputError("output_dir: another run is using {}; wait for it or choose another folder",
                     config_.output_dir);
  }
}

void RunFolder::refuse_foreign(const fs::path& path) const {
  throw InputError("output_dir: {} is there already and belongs to no run; choose another folder",
                   (config_.output_dir / path.filename()).string());
}

void RunFolder::refuse_foreign_files() const {
  std::vector<fs::path> paths = places_of_run(layout_);
  paths.push_back(layout_.root / "config.json");
  paths.push_back(layout_.root / "adapter_config.json");
  for (const fs::path& path : paths) {
    if (holds_nothing(path)) continue;
    if (path == layout_.config() && fs::is_regular_file(path) &&
        read_file(path) == config::to_yaml(config_))
      continue;
    refuse_foreign(path);
  }
}

void RunFolder::refuse_inputs_in_run(const Json& value, const std::string& key) const {
  if (value.is_structured()) {
    for (const Json& item : value) refuse_inputs_in_run(item, key);
  }
  if (!value.is_string()) return;
  for (const fs::path& place : places_of_run({config_.output_dir})) {
    if (!lies_in(value, place)) continue;
    throw InputError("{}: {} lies in {}, which this run would replace; choose another output_dir",
                     key, value.get<std::string>(), place.string());
  }
}

void RunFolder::check_fresh_start() const {
  const hub::RunMark mark(layout_.root);
  for (const fs::path& folder : folders_of_attempt()) {
    if (!holds_nothing(layout_.root / folder) && !mark.lists_any_in(folder)) refuse_foreign(folder);
  }
  const Json keys = config::to_json(config_);
  for (const char* key : {"/model/source", "/tokenizer/source", "/tokenizer/chat_template",
                          "/data/train", "/data/eval", "/distill/teacher"}) {
    std::string dotted = key + 1;
    std::ranges::replace(dotted, '/', '.');
    if (const Json::json_pointer pointer(key); keys.contains(pointer))
      refuse_inputs_in_run(keys[pointer], dotted);
  }
}

bool RunFolder::is_finished() const { return !is_vacant(layout_.final_model()); }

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
      formats::Checkpoint checkpoint = formats::read_checkpoint(folder, formats::Files::kAll);
      Progress progress = read_progress(checkpoint, folder);
      return Resume{folder, std::move(checkpoint), std::move(progress)};
    } catch (const formats::DamagedCheckpoint& damage) {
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
  check_fresh_start();
  return std::nullopt;
}

void RunFolder::clear_unsaved_attempt() const {
  const hub::RunMark mark(layout_.root);
  for (const fs::path& folder : folders_of_attempt()) {
    if (!fs::is_directory(layout_.root / folder)) continue;
    remove_own_folder(layout_.root / folder,
                      [&](const std::string& name) { return mark.lists(folder / name); });
  }
}

void RunFolder::begin(const text::Tokenizer* tokenizer, bool resumes) {
  if (!lock_) {
    make_folders(layout_.root);
    lock();
    refuse_foreign_files();  // A whole run may have come and gone since the first look.
  }
  hub::RunMark mark(layout_.root);
  mark.create();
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
  for (const fs::path& folder : folders_of_attempt()) {
    if (!fs::exists(layout_.root / folder)) mark.add(folder);
  }
  if (tokenizer != nullptr && !fs::exists(layout_.tokenizer())) {
    StagedFolder staged(layout_.tokenizer());
    tokenizer->save(staged.path());
    staged.commit();
  }
}

void RunFolder::publish() {
  hub::RunMark mark(layout_.root);
  for (const fs::path& folder : folders_of_attempt()) mark.close(folder);
  if (!mirror_) return;
  uploader_.emplace(*mirror_, config_.output_dir, config_.checkpoint.keep, [this] { rotate(); });
  uploader_->request(0);
  wait_for_uploads();
}

void RunFolder::finish(const model::Model& model, const text::Tokenizer* tokenizer) {
  make_room();
  StagedFolder staged(layout_.final_model());
  formats::save(model, tokenizer, staged.path());
  staged.commit();
  if (uploader_) uploader_->request(0);
  wait_for_uploads();
}

void RunFolder::make_room() {
  if (!uploader_) return;
  const std::vector<int64_t> steps = layout_.saved_steps();
  if (steps.empty()) return;
  std::error_code unknown;
  uintmax_t needed = 0;
  for (const auto& file : fs::directory_iterator(layout_.checkpoint(steps.back()), unknown))
    needed += file.is_regular_file() ? file.file_size() : 0;
  if (fs::space(layout_.root, unknown).available >= needed + needed / 8) return;
  log::warn(
      "{} has no room for another checkpoint, so the run waits until {} has those that are there",
      layout_.root.string(), config_.output_dir);
  wait_for_uploads();
  mirror_->drop_uploaded_checkpoints();
}

void RunFolder::add_checkpoint(int64_t step) { uploader_ ? uploader_->request(step) : rotate(); }

void RunFolder::poll_uploads() {
  if (uploader_) uploader_->poll();
}

void RunFolder::wait_for_uploads() {
  if (uploader_) uploader_->wait(60 * config_.checkpoint.outage_minutes);
}

void RunFolder::rotate() const {
  const int64_t keep = config_.checkpoint.keep;
  const std::vector<int64_t> steps = layout_.saved_steps();
  for (int64_t i = 0; keep > 0 && i < std::ssize(steps) - keep; ++i) {
    // A folder without a manifest may be another program's.
    const fs::path folder = layout_.checkpoint(steps[i]);
    if (fs::exists(folder / hub::kManifest)) remove_own_folder(folder, hub::is_checkpoint_file);
  }
}

}  // namespace hone::train
