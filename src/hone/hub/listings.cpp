#include "hone/hub/listings.h"

#include <nlohmann/json.hpp>

#include "hone/base/error.h"
#include "hone/hub/source.h"

namespace hone::hub {
namespace {

// Not hone::Json, whose look-ups are linear: an index may name 100,000 tensors.
using Document = nlohmann::json;

Document parse(std::string_view text) {
  return Document::parse(text, nullptr, /*allow_exceptions=*/false);
}

const Document& member(const Document& object, const char* key) {
  static const Document kNull;
  return object.contains(key) ? object.at(key) : kNull;
}

std::string text_of(const Document& value) {
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace

std::optional<Listing> parse_listing(std::string_view text) {
  const Document model = parse(text);
  Listing listing{text_of(member(model, "sha"))};
  if (!is_commit(listing.commit) || !member(model, "siblings").is_array()) return std::nullopt;
  for (const Document& file : member(model, "siblings")) {
    listing.files.insert(text_of(member(file, "rfilename")));
  }
  return listing;
}

bool parse_tree_page(std::string_view text, Tree& tree) {
  const Document page = parse(text);
  if (!page.is_array()) return false;
  for (const Document& entry : page) {
    if (member(entry, "type") != "file") continue;
    const Document& size = member(entry, "size");
    tree[text_of(member(entry, "path"))] = {size.is_number_integer() ? size.get<int64_t>() : 0,
                                            text_of(member(entry, "oid"))};
  }
  return true;
}

std::optional<FileNames> read_tree(const fs::path& path) {
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return std::nullopt;
  const Document tree = parse(read_file(path));
  const Document& files = member(tree, "files");
  if (member(tree, "format_version") != 1 || !files.is_object()) return std::nullopt;
  FileNames names;
  for (const auto& file : files.items()) names.insert(file.key());
  return names;
}

FileNames read_shard_names(const fs::path& index) {
  const Document document = parse(read_file(index));
  const Document& shards = member(document, "weight_map");
  if (!shards.is_object() || shards.empty()) {
    throw InputError("{}: not JSON with a weight_map; use another revision of the model",
                     index.string());
  }
  FileNames names;
  for (const Document& shard : shards) {
    const std::string name = text_of(shard);
    if (!is_safe_path(name) || !name.ends_with(".safetensors")) {
      throw InputError(
          "{}: {:.200?} is not a safetensors file inside the model; do not use this "
          "model",
          index.string(), name);
    }
    names.insert(name);
  }
  return names;
}

}  // namespace hone::hub
