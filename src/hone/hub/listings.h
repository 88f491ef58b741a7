#pragma once

#include <map>

#include "hone/hub/cache.h"

// The JSON documents that name a model's files.
namespace hone::hub {

struct TreeEntry {
  int64_t size = 0;
  std::string hash;
};
using Tree = std::map<std::string, TreeEntry>;

struct Listing {
  std::string commit;
  FileNames files;
  Tree tree;  // Empty unless it was asked for, and the server has it.
};

// Adds the files on one page of /api/models/ID/tree. False if the text is something else.
bool parse_tree_page(std::string_view text, Tree& tree);

// The answer of /api/models/ID, unless the text is something else.
std::optional<Listing> parse_listing(std::string_view text);

// The files in one of huggingface_hub's trees/COMMIT.json, if that exists and can be read.
std::optional<FileNames> read_tree(const fs::path& path);

// The shards in model.safetensors.index.json. One outside the model's folder is an InputError.
FileNames read_shard_names(const fs::path& index);

}  // namespace hone::hub
