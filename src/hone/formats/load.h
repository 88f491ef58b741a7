#pragma once

#include <string>

#include "hone/formats/checkpoint.h"
#include "hone/model/model.h"

namespace hone::formats {

// With kShapes, no model weights are downloaded or made. kDeferred is for a model that will be
// sharded: see model/deferred.h.
enum class Content { kShapes, kWeights, kDeferred };

// A hub id, or the folder of a model, an adapter, a checkpoint or a run. A run stands for its final
// model or, until it has one, its newest whole checkpoint.
//
// An adapter of hone's gets the base that it was trained on, or is an InputError. `base_hint` is
// one more folder in which to look for that.
model::Model load(const std::string& source, Content content = Content::kWeights,
                  const std::string& base_hint = {});
model::Model load(const Checkpoint& checkpoint, const fs::path& folder, Content content,
                  const std::string& base_hint = {});

// With `tensors` for its weights.
model::Model stored_model(model::Architecture architecture, NamedTensors tensors,
                          const std::string& origin, Content content);

}  // namespace hone::formats
