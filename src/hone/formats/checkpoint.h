#pragma once

#include <map>
#include <string>

#include "hone/base/error.h"
#include "hone/model/model.h"

// The checkpoint folder: safetensors files, and a manifest with their checksums.
namespace hone::formats {

// The one that is written; the older ones are still read.
inline constexpr int kCheckpointVersion = 3;

class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

struct Checkpoint {
  Json manifest = Json::object();
  std::map<std::string, NamedTensors> files;  // By name, without `.safetensors`.
};

// The model's part: every weight, or under LoRA the adapters and where their base is. The tensors
// are shared with the model.
Checkpoint checkpoint_of(const model::Model& model);

// The folder appears whole and synced, or not at all.
void write_checkpoint(const Checkpoint& checkpoint, const fs::path& folder);

// For one that several processes write, each its own whole tensors. `checksums` is by file name.
std::string name_of_part(const std::string& file, int writer);
void write_manifest(const Json& keys, const Json& checksums, const fs::path& folder);

// Unchecked is for files that another process has just checked, or of which only shapes are used.
enum class Files { kModel, kModelUnchecked, kAll, kAllUnchecked };

// Checks the checksum of whatever it reads.
Json read_manifest(const fs::path& folder);
Checkpoint read_checkpoint(const fs::path& folder, Files which);

// Tells whether the weights under a checkpoint's adapters are still the same.
std::string base_checksum(const model::Decoder& decoder);

// Readies a model with adapters for checkpoints. A base that cannot be had again from anywhere is
// first saved as `folder`.
void pin_base(model::Model& model, const text::Tokenizer* tokenizer, const fs::path& folder);

}  // namespace hone::formats
