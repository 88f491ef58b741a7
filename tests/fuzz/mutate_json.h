#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace hone::fuzz {

// The same object with one value replaced or removed, or nothing if `text` is no JSON object.
// Changed bytes alone seldom get past the syntax.
std::optional<std::string> mutate_json(std::string_view text, unsigned seed);

}  // namespace hone::fuzz
