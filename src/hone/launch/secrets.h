#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "hone/config/node.h"

namespace hone::launch {

// Names, without quoting it, a credential that the text holds: the value of a variable such as
// HF_TOKEN, or something of a well-known shape.
std::optional<std::string> credential_in(std::string_view text);

// Refuses any value below `node` that no manifest or script can or should carry.
void check_texts(const config::Node& node, const std::string& path);

}  // namespace hone::launch
