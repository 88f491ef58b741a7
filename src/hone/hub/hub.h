#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/files.h"

namespace hone::hub {

enum class Need {
  kConfig,     // config.json, generation_config.json, adapter_config.json
  kTokenizer,  // Those, tokenizer.json, its settings and the chat template.
  kWeights,    // The files of kConfig and the safetensors.
};

// The folder that holds what `source` has of the needed files. A source is a folder, which is
// returned as it is, or a hub id (`owner/name` or `name`, with an optional `@revision`), which is
// downloaded into huggingface_hub's cache, or the address of a folder in a store, which is
// downloaded into hone's. Within a process, a revision always means one commit.
fs::path fetch(const std::string& source, Need need);

// Tells the data files of a folder from the rest, by their names.
using IsData = std::function<bool(const fs::path& name)>;

// A file of data that need not be here yet. Any thread may call its functions.
struct DataFile {
  std::string name;     // Within its folder or data set.
  std::string label;    // For messages.
  int64_t size = 0;     // 0 if the service does not say.
  std::string version;  // Changes with the content.
  // Into the cache, where it stays.
  std::function<fs::path()> fetch;
  // As download() does it. Null for a file on this machine.
  std::function<void(const fs::path& destination)> copy_to;
};

// The files that an address names: a file, a folder, a glob, or a split of a data set on the hub,
// which `held_out` chooses as in a SplitRequest. Sorted by name, never empty, and the same
// throughout a process.
std::vector<DataFile> list_data(const std::string& address, const IsData& is_data,
                                bool held_out = false);

// For reading: the folder itself, or a copy of what a run in a bucket has of models.
fs::path open_run(const std::string& output_dir);

// Whether a file's name is that of weights as PyTorch pickles them.
inline bool is_pickle(std::string_view name) {
  return name.ends_with(".bin") || name.ends_with(".pt") || name.ends_with(".pth");
}

// The commit of a folder in the hub cache: `id@commit` fetches the same files ever after.
std::optional<std::string> commit_of(const fs::path& snapshot);

}  // namespace hone::hub
