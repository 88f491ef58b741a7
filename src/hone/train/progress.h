#pragma once

#include <string>

#include "hone/config/config.h"
#include "hone/formats/checkpoint.h"
#include "hone/train/callback.h"
#include "hone/train/loss_scale.h"

// The Trainer's part of a checkpoint.
namespace hone::train {

// How far a run has come, and what it must not change on the way.
struct Progress {
  config::Config config;
  config::Precision precision = config::Precision::kFp32;  // What `auto` came to.
  // Of a run in int8. The weights with which it begins decide them.
  std::optional<config::Names> wide_layers;
  std::string data_fingerprint;
  int64_t step = 0;
  int64_t last_step = 0;
  int64_t updates = 0;  // Fewer than the steps, if some were skipped.
  std::string stop_reason;
  LossScale loss_scale;
  // Checkpoints before format 3 have neither of these.
  std::optional<config::Names> written_keys;  // Those of `config` that are not defaults.
  Json inputs = Json::object();               // See inputs.h.
};

// The tensors are shared with the run.
formats::Checkpoint capture(const Progress& progress, const Run& run,
                            const std::vector<NamedCallback>& callbacks);

// Of a tensor in one of that checkpoint's files. Null if it is whole, and the leader's to save.
const parallel::Placement* placement_in(const Run& run, const std::string& file,
                                        const std::string& name);

Progress read_progress(const formats::Checkpoint& checkpoint, const fs::path& folder);

// The optimizer's and the callbacks' state. The model is loaded from the checkpoint apart.
void restore(const formats::Checkpoint& checkpoint, Run& run,
             const std::vector<NamedCallback>& callbacks);

}  // namespace hone::train
