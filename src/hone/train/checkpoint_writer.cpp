#include "hone/train/checkpoint_writer.h"

namespace hone::train {

bool CheckpointWriter::is_due(int64_t step) const {
  return (config_.every > 0 && step % config_.every == 0) ||
         (config_.every_minutes > 0 && since_last_.seconds() >= 60 * config_.every_minutes);
}

void CheckpointWriter::write(const model::Checkpoint& checkpoint, int64_t step) {
  wait();
  write_and_rotate(checkpoint, step);
  since_last_ = {};
}

void CheckpointWriter::write_in_background(model::Checkpoint checkpoint, int64_t step) {
  wait();
  for (auto& [file, tensors] : checkpoint.files) {
    for (auto& [name, tensor] : tensors) tensor = tensor.detach().clone();
  }
  pending_ = std::async(std::launch::async, [this, copy = std::move(checkpoint), step]() mutable {
    write_and_rotate(std::exchange(copy, {}), step);
  });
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

void CheckpointWriter::write_and_rotate(const model::Checkpoint& checkpoint, int64_t step) const {
  try {
    model::write_checkpoint(checkpoint, run_.checkpoint(step));
  } catch (const Error& error) {
    const std::vector<int64_t> steps = run_.saved_steps();
    throw Error("cannot save the checkpoint of step {}: {}{}", step, error.what(),
                steps.empty() ? "" : fmt::format("; that of step {} is intact", steps.back()));
  }
  const std::vector<int64_t> steps = run_.saved_steps();
  for (int64_t i = 0; config_.keep > 0 && i < std::ssize(steps) - config_.keep; ++i) {
    remove_folder_atomically(run_.checkpoint(steps[i]));
  }
  try {
    if (publish_) publish_();
  } catch (const Error& error) {
    throw Error("cannot upload the checkpoint of step {}: {}", step, error.what());
  }
}

}  // namespace hone::train
