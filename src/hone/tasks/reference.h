#pragma once

#include <optional>

#include "hone/train/task.h"

namespace hone::tasks {

// The model as it was before the run's first step, also after a resume. Under LoRA it shares the
// policy's weights.
class Reference {
 public:
  explicit Reference(const train::TaskSetup& setup) : setup_(setup) {}

  // Loaded on first use, which all processes of a mesh make together.
  const model::Decoder& of(const model::Decoder& policy);

  // Keep a checksum in a callback's state, since whatever is not shared is read again on a resume.
  void save(Json& state) const;
  void load(const Json& state);
  // A callback that does only that.
  std::unique_ptr<train::Callback> make_keeper();

  static int64_t memory(const model::Model& policy);

 private:
  model::Decoder make(const model::Decoder& policy);

  train::TaskSetup setup_;
  std::optional<model::Decoder> decoder_;
  std::string checksum_;
};

}  // namespace hone::tasks
