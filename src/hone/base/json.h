#pragma once

#include <nlohmann/json_fwd.hpp>

#include <string>
#include <string_view>

#include "hone/base/files.h"

namespace hone {

// Keeps keys in order, as chat templates and readers of our files expect. Looking up a key is
// linear, so large objects (a vocabulary, a data file) are read with simdjson instead.
using Json = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 64;

// Throws an InputError that starts with `origin`. A byte-order mark is skipped.
Json parse_json(std::string_view text, std::string_view origin);

// The file must hold one object.
Json read_json_object(const fs::path& path);

// Bytes that are not UTF-8 become U+FFFD. A negative indent gives one line.
std::string dump_json(const Json& value, int indent = -1);

void write_json(const fs::path& path, const Json& value);

}  // namespace hone
