#include "hone/train/checkpoint_writer.h"

#include "hone/base/own_files.h"
#include "hone/hub/run_mark.h"
#include "hone/train/checkpoint_parts.h"

namespace hone::train {

bool CheckpointWriter::is_due(int64_t step) const {
  return (config_.every > 0 && step % config_.every == 0) ||
         (config_.every_minutes > 0 && since_last_.seconds() >= 60 * config_.every_minutes);
}

void CheckpointWriter::write(const formats::Checkpoint& checkpoint, int64_t step) {
  wait();
  write_and_rotate(checkpoint, step);
  since_last_ = {};
}

void CheckpointWriter::write_in_background(formats::Checkpoint checkpoint, int64_t step) {
  wait();
  for (auto& [file, tensors] : checkpoint.files) {
    for (auto& [name, tensor] : tensors)
      tensor = tensor.detach().to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true);
  }
  pending_ = std::async(std::launch::async, [this, copy = std::move(checkpoint), step]() mutable {
    write_and_rotate(std::exchange(copy, {}), step);
  });
  since_last_ = {};
}

void CheckpointWriter::write_together(const Run& run, formats::Checkpoint pieces,
                                      bool in_background) {
  wait();
  const int64_t step = run.step;
  std::unique_ptr<CheckpointParts> parts;
  explain_failure(step, [&] {
    parts = std::make_unique<CheckpointParts>(run, std::move(pieces), run_.checkpoint(step));
  });
  if (in_background) parts->collect();
  auto finish = [this, &mesh = run.mesh, step, parts = std::move(parts)]() mutable {
    explain_failure(step, [&] { std::exchange(parts, nullptr)->write(); });
    if (mesh.is_leader()) publish_and_rotate(step);
    mesh.writers().all_gather_object(nullptr);  // Nobody ends the run before that is done.
  };
  if (in_background) {
    pending_ = std::async(std::launch::async, std::move(finish));
  } else {
    finish();
  }
  since_last_ = {};
}

void CheckpointWriter::poll() {
  if (pending_.valid() && pending_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    pending_.get();
  }
}

void CheckpointWriter::wait() {
  if (pending_.valid()) pending_.get();
}

void CheckpointWriter::write_and_rotate(const formats::Checkpoint& checkpoint, int64_t step) const {
  explain_failure(step, [&] { formats::write_checkpoint(checkpoint, run_.checkpoint(step)); });
  publish_and_rotate(step);
}

void CheckpointWriter::explain_failure(int64_t step, const std::function<void()>& write) const {
  try {
    write();
  } catch (const parallel::CutOff&) {
    throw;
  } catch (const Error& error) {
    const std::vector<int64_t> steps = run_.saved_steps();
    throw Error("cannot save the checkpoint of step {}: {}{}", step, error.what(),
                steps.empty() ? "" : fmt::format("; that of step {} is intact", steps.back()));
  }
}

void CheckpointWriter::publish_and_rotate(int64_t step) const {
  try {
    if (publish_) publish_();
  } catch (const Error& error) {
    throw Error("cannot upload the checkpoint of step {}: {}", step, error.what());
  }
  const std::vector<int64_t> steps = run_.saved_steps();
  for (int64_t i = 0; config_.keep > 0 && i < std::ssize(steps) - config_.keep; ++i) {
    // A folder without a manifest may be another program's.
    const fs::path folder = run_.checkpoint(steps[i]);
    if (fs::exists(folder / hub::kManifest)) remove_own_folder(folder, hub::is_checkpoint_file);
  }
}

}  // namespace hone::train
