#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace hone::launch {

// Digits and nothing else.
std::optional<int64_t> parse_count(std::string_view text);

// Seconds, from `90`, `90s`, `1h30m`, `7d` or `04:00:00`.
std::optional<int64_t> parse_duration(std::string_view text);

// Bytes, from `512Mi`, `1.5G` or `16 GiB`: Ki is 1024 and K is 1000, as in Kubernetes.
std::optional<int64_t> parse_bytes(std::string_view text);

// Rounded up.
inline int64_t mebibytes(int64_t bytes) { return (bytes + (1 << 20) - 1) >> 20; }

// 2030-01-31T12:00:00Z
std::string utc_now();

}  // namespace hone::launch
