#include "hone/launch/quantities.h"

#include <array>
#include <charconv>
#include <cmath>
#include <ctime>

#include "hone/base/strings.h"
#include "hone/config/node.h"

namespace hone::launch {

std::optional<int64_t> parse_count(std::string_view text) {
  constexpr size_t kMostDigits = 9;
  if (text.empty() || text.size() > kMostDigits ||
      text.find_first_not_of("0123456789") != std::string_view::npos) {
    return std::nullopt;
  }
  return std::stoll(std::string(text));
}

std::optional<int64_t> parse_duration(std::string_view text) {
  constexpr std::array<std::pair<char, int64_t>, 4> kUnits = {
      {{'d', 86400}, {'h', 3600}, {'m', 60}, {'s', 1}}};
  constexpr int64_t kLongest = int64_t{3650} * 86400;
  std::string rest = lowercase(trim(text));
  if (const auto clock = config::split(rest, ":"); clock.size() == 3) {
    rest = clock[0] + "h" + clock[1] + "m" + clock[2] + "s";
  }
  if (parse_count(rest)) rest += 's';
  if (rest.empty()) return std::nullopt;
  int64_t seconds = 0;
  for (const auto& [unit, length] : kUnits) {
    const size_t end = rest.find(unit);
    if (end == std::string::npos) continue;
    const auto count = parse_count(trim(rest.substr(0, end)));
    if (!count) return std::nullopt;
    seconds += *count * length;
    rest.erase(0, end + 1);
  }
  return rest.empty() && seconds <= kLongest ? std::optional(seconds) : std::nullopt;
}

std::optional<int64_t> parse_bytes(std::string_view text) {
  double number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  std::string unit = lowercase(trim(text.substr(stop - text.data())));
  if (unit.ends_with('b')) unit.pop_back();
  const bool is_binary = unit.ends_with('i');
  if (is_binary) unit.pop_back();
  const size_t power = unit.size() == 1 ? std::string_view("kmgt").find(unit[0]) + 1 : 0;
  const double bytes = number * std::pow(is_binary ? 1024 : 1000, power);
  const bool is_sane = error == std::errc() && power > 0 && bytes >= 1 && bytes < 0x1p60;
  return is_sane ? std::optional(std::llround(bytes)) : std::nullopt;
}

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts))};
}

}  // namespace hone::launch
