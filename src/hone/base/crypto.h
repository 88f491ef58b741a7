#pragma once

#include <string>
#include <string_view>

namespace hone {

// 256 random bits that no seed gives, as hexadecimal digits.
std::string new_secret();

// HMAC-SHA256: 32 bytes.
std::string sign(std::string_view secret, std::string_view message);

// Its time does not tell where the two differ.
bool are_same_signatures(std::string_view first, std::string_view second);

}  // namespace hone
