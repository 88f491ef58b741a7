#include "hone/text/character_map.h"

#include <cstring>

#include "hone/base/error.h"
#include "hone/text/unicode.h"

namespace hone::text {

CharacterMap::CharacterMap(std::string_view compiled) {
  uint32_t bytes = 0;
  if (compiled.size() >= sizeof bytes) std::memcpy(&bytes, compiled.data(), sizeof bytes);
  if (bytes < 4 || bytes > compiled.size() - sizeof bytes) {
    throw InputError("the normalizer's precompiled_charsmap is damaged");
  }
  units_.resize(bytes / 4);
  std::memcpy(units_.data(), compiled.data() + sizeof bytes, units_.size() * 4);
  replacements_ = compiled.substr(sizeof bytes + bytes);
  check_utf8(replacements_);
}

// A unit holds its label in the low byte, a leaf flag in bit 8, and from bit 10 on the offset of
// its children, which bit 9 scales by 256. A leaf has the top bit set and its value below that.
std::optional<std::string_view> CharacterMap::find(std::string_view text) const {
  constexpr uint32_t kLeaf = 1U << 31;
  const auto unit_at = [&](size_t index) { return index < units_.size() ? units_[index] : ~0U; };
  const auto offset_of = [](uint32_t unit) { return unit >> 10 << (unit >> 9 & 1 ? 8 : 0); };
  size_t node = offset_of(units_[0]);
  for (const char c : text) {
    const auto byte = static_cast<uint8_t>(c);
    const uint32_t unit = unit_at(node ^ byte);
    if (byte == 0 || (unit & (kLeaf | 0xFF)) != byte) break;
    node ^= byte ^ offset_of(unit);
    if ((unit >> 8 & 1) == 0) continue;
    const size_t start = unit_at(node) & ~kLeaf;
    if (start >= replacements_.size() || !starts_character(replacements_[start])) break;
    return std::string_view(replacements_).substr(start, replacements_.find('\0', start) - start);
  }
  return std::nullopt;
}

}  // namespace hone::text
