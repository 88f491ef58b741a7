#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace hone {

std::string to_base64(std::string_view bytes);
// With `-` and `_` for the last two digits and no padding, as in a JSON Web Token.
std::string to_base64_url(std::string_view bytes);
std::optional<std::string> from_base64(std::string_view text);

}  // namespace hone
