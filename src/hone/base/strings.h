#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace hone {

// The candidate that `word` is most likely a misspelling of, if any is near.
std::optional<std::string> nearest(std::string_view word, std::span<const std::string> candidates);

// The variable's value, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

std::string lowercase(std::string_view text);  // ASCII letters only.
std::string_view trim(std::string_view text);

std::string format_count(int64_t count);      // 134,515,008
std::string format_bytes(int64_t bytes);      // 256.6 MiB
std::string format_duration(double seconds);  // 2m 05s

}  // namespace hone
