#pragma once

#include <optional>
#include <string>

#include "hone/base/files.h"

namespace hone::hub {

enum class Need {
  kConfig,     // config.json, generation_config.json, adapter_config.json
  kTokenizer,  // Those, tokenizer.json, its settings and the chat template.
  kWeights,    // The files of kConfig and the safetensors.
};

// The folder that holds what `source` has of the needed files. A source is a folder, which is
// returned as it is, or a hub id (`owner/name` or `name`, with an optional `@revision`), which is
// downloaded into huggingface_hub's cache. Within a process, a revision always means one commit.
fs::path fetch(const std::string& source, Need need);

// The commit of a folder in the hub cache: `id@commit` fetches the same files ever after.
std::optional<std::string> commit_of(const fs::path& snapshot);

}  // namespace hone::hub
