#include "hone/train/checkpoint_writer.h"

#include "hone/train/checkpoint_parts.h"

namespace hone::train {

bool CheckpointWriter::is_due(int64_t step) const {
  return (config_.every > 0 && step % config_.every == 0) ||
         (config_.every_minutes > 0 && since_last_.seconds() >= 60 * config_.every_minutes);
}

void CheckpointWriter::write(const formats::Checkpoint& checkpoint, int64_t step) {
  prepare();
  write_alone(checkpoint, step);
  since_last_ = {};
}

void CheckpointWriter::write_in_background(formats::Checkpoint checkpoint, int64_t step) {
  prepare();
  for (auto& [file, tensors] : checkpoint.files) {
    for (auto& [name, tensor] : tensors)
      tensor = tensor.detach().to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true);
  }
  pending_ = std::async(std::launch::async, [this, copy = std::move(checkpoint), step]() mutable {
    write_alone(std::exchange(copy, {}), step);
  });
  since_last_ = {};
}

void CheckpointWriter::write_together(const Run& run, formats::Checkpoint pieces,
                                      bool in_background) {
  prepare();
  const int64_t step = run.step;
  std::unique_ptr<CheckpointParts> parts;
  explain_failure(step, [&] {
    parts = std::make_unique<CheckpointParts>(run, std::move(pieces), run_.checkpoint(step));
  });
  if (in_background) parts->collect();
  auto finish = [this, &mesh = run.mesh, step, parts = std::move(parts)]() mutable {
    explain_failure(step, [&] { std::exchange(parts, nullptr)->write(); });
    if (folder_ != nullptr) folder_->add_checkpoint(step);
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
  if (folder_ != nullptr) folder_->poll_uploads();
  if (pending_.valid() && pending_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) {
    pending_.get();
  }
}

void CheckpointWriter::wait() {
  if (pending_.valid()) pending_.get();
}

void CheckpointWriter::wait_for_uploads() {
  if (folder_ != nullptr) folder_->wait_for_uploads();
}

void CheckpointWriter::prepare() {
  wait();
  if (folder_ != nullptr) folder_->make_room();
}

void CheckpointWriter::write_alone(const formats::Checkpoint& checkpoint, int64_t step) const {
  explain_failure(step, [&] { formats::write_checkpoint(checkpoint, run_.checkpoint(step)); });
  folder_->add_checkpoint(step);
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

}  // namespace hone::train
