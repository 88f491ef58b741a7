#include "hone/train/run_store.h"

#include "hone/formats/save.h"

namespace hone::train {

RunStore::RunStore(const config::Config& config, const parallel::Mesh& mesh) : mesh_(mesh) {
  Json found;
  if (mesh_.is_leader()) {
    folder_.emplace(config);
    resume_ = folder_->find_resume();
    found = {{"root", folder_->layout().root.string()},
             {"step", resume_ ? resume_->progress.step : -1}};
  }
  found = mesh_.broadcast(found);
  layout_ = {found["root"].get<std::string>()};
  if (found["step"] < 0 || mesh_.size() == 1) return;
  const fs::path checkpoint = layout_.checkpoint(found["step"]);
  saved_run_.emplace(
      mesh_, layout_.root,
      std::vector{checkpoint, layout_.config(), layout_.tokenizer(), layout_.base_model()},
      checkpoint / hub::kManifest);
  if (mesh_.is_leader()) return;
  const fs::path folder = hub::RunLayout{saved_run_->path()}.checkpoint(found["step"]);
  resume_ = {folder, formats::read_checkpoint(folder, formats::Files::kAllUnchecked)};
  resume_->progress = read_progress(resume_->checkpoint, folder);
}

void RunStore::begin(const text::Tokenizer* tokenizer, const std::function<void()>& add_files) {
  mesh_.barrier();  // Any rank may have refused its input.
  mesh_.mark_begun();
  if (folder_) {
    folder_->begin(tokenizer, resume_.has_value());
    add_files();
    folder_->publish();
  }
  resume_.reset();
  mesh_.barrier();
  saved_run_.reset();
}

void RunStore::finish(const model::Model& model, const text::Tokenizer* tokenizer) {
  folder_ ? folder_->finish(model, tokenizer) : formats::save(model, tokenizer, {});
}

}  // namespace hone::train
