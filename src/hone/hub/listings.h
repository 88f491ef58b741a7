#pragma once

#include "hone/hub/cache.h"

// The JSON documents that name a model's files.
namespace hone::hub {

struct Listing {
  std::string commit;
  FileNames files;
};

// The answer of /api/models/ID, unless the text is something else.
std::optional<Listing> parse_listing(std::string_view text);

// The files in one of huggingface_hub's trees/COMMIT.json, if that exists and can be read.
std::optional<FileNames> read_tree(const fs::path& path);

// The shards in model.safetensors.index.json. One outside the model's folder is an InputError.
FileNames read_shard_names(const fs::path& index);

}  // namespace hone::hub
