#pragma once

#include <span>

#include "hone/base/json.h"

namespace hone::launch {

// Block-style YAML, as people write manifests. The document must be a map or list with something
// in it.
std::string manifest_text(const Json& document);

// The documents, with --- between them.
std::string manifests_text(std::span<const Json> documents);

}  // namespace hone::launch
