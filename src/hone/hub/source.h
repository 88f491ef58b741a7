#pragma once

#include <string>
#include <string_view>

namespace hone::hub {

struct ModelId {
  std::string name;  // "owner/name" or "name".
  std::string revision;

  std::string text() const { return revision == "main" ? name : name + "@" + revision; }
};

// For a source that is no folder. One that cannot be a hub id either is an InputError.
ModelId parse_model_id(const std::string& source);

bool is_hex(std::string_view text, size_t digits);
inline bool is_commit(std::string_view text) { return is_hex(text, 40); }

// Whether the name, joined to a folder, stays inside it.
bool is_safe_path(std::string_view name);

}  // namespace hone::hub
