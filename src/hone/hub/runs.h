#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/files.h"

// A run's folder is a source too, so every layer needs to know where things are in it.
namespace hone::hub {

inline constexpr const char* kManifest = "manifest.json";

struct RunLayout {
  fs::path root;

  fs::path config() const { return root / "config.yaml"; }
  fs::path metrics() const { return root / "metrics.jsonl"; }
  fs::path answers() const { return root / "answers.jsonl"; }
  fs::path tensorboard() const { return root / "tensorboard"; }
  fs::path tokenizer() const { return root / "tokenizer"; }
  fs::path final_model() const { return root / "final"; }
  fs::path base_model() const { return root / "base"; }
  fs::path best_model() const { return root / "best"; }
  fs::path checkpoints() const { return root / "checkpoints"; }
  fs::path checkpoint(int64_t step) const;

  // The steps that have a checkpoint folder, ascending.
  std::vector<int64_t> saved_steps() const;
};

// 5 for the name `step-5`.
std::optional<int64_t> step_of(const std::string& name);

bool is_run(const fs::path& folder);
bool is_checkpoint(const fs::path& folder);

// The folder with the tokenizer of a hub id, model, adapter, run or checkpoint, if it has one.
// A file stands for itself.
std::optional<fs::path> find_tokenizer(const std::string& source);

}  // namespace hone::hub
