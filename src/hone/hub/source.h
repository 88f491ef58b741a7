#pragma once

#include <string>
#include <string_view>

namespace hone::hub {

struct ModelId {
  std::string name;  // "owner/name" or "name".
  std::string revision;
  bool is_dataset = false;

  const char* noun() const { return is_dataset ? "data set" : "model"; }
  std::string text() const { return revision == "main" ? name : name + "@" + revision; }
};

// Whether the source starts with a scheme, as `gs://` is one.
bool is_address(std::string_view source);

// For a source that is no folder, with or without `hf://`. One that cannot be a hub id either is an
// InputError.
ModelId parse_model_id(std::string source);

bool is_hex(std::string_view text, size_t digits);
inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

// Whether the name, joined to a folder, stays inside it.
bool is_safe_path(std::string_view name);

}  // namespace hone::hub
