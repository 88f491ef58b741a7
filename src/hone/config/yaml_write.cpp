#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "hone/base/strings.h"
#include "hone/config/yaml.h"

// yaml-cpp's emitter leaves the strings "no" and "1.0" bare, so other readers change their type.
namespace hone::config {
namespace {

constexpr size_t kLineWidth = 100;

bool reads_as_string(std::string_view text) {
  constexpr std::array kWords = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"};
  const auto is_safe = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("_-./@+").find(c) != std::string_view::npos;
  };
  return !text.empty() && (std::isalpha(static_cast<unsigned char>(text[0])) || text[0] == '/') &&
         std::ranges::all_of(text, is_safe) &&
         std::ranges::find(kWords, lowercase(text)) == kWords.end();
}

// The length and code point of a leading character that YAML forbids or reads as a line break.
std::pair<size_t, unsigned> unprintable(std::string_view text) {
  const auto byte = [&](size_t i) -> unsigned {
    return i < text.size() ? static_cast<uint8_t>(text[i]) : 0;
  };
  if (byte(0) < 0x20 || byte(0) == 0x7F) return {1, byte(0)};
  if (byte(0) == 0xC2 && byte(1) < 0xA0) return {2, byte(1)};
  const unsigned code = (byte(0) & 0xF) << 12 | (byte(1) & 0x3F) << 6 | (byte(2) & 0x3F);
  const bool special = code == 0x2028 || code == 0x2029 || code == 0xFEFF || code >= 0xFFFE;
  return {byte(0) >> 4 == 0xE && special ? 3 : 0, code};
}

std::string quote(std::string_view text) {
  if (reads_as_string(text)) return std::string(text);
  std::string quoted = "\"";
  while (!text.empty()) {
    const auto [length, code] = unprintable(text);
    if (length == 0) {
      if (text[0] == '"' || text[0] == '\\') quoted += '\\';
      quoted += text[0];
    } else {
      quoted += code == '\n' ? "\\n" : fmt::format("\\u{:04X}", code);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return quoted + '"';
}

void write_block(const Node& map, const std::string& indent, std::string& out) {
  for (const Node& child : map.children) {
    const std::string head = indent + quote(child.key) + ":";
    const std::string line = head + " " + flow_yaml(child);
    if (child.children.empty() || (child.is_list() && line.size() <= kLineWidth)) {
      out += line + "\n";
    } else if (child.is_map()) {
      out += head + "\n";
      write_block(child, indent + "  ", out);
    } else {
      out += head + "\n";
      for (const Node& item : child.children) out += indent + "  - " + flow_yaml(item) + "\n";
    }
  }
}

}  // namespace

std::string flow_yaml(const Node& node) {
  if (node.is_null()) return "null";
  if (node.is_scalar()) return node.is_string ? quote(node.text) : node.text;
  std::string items;
  for (const Node& child : node.children) {
    if (!items.empty()) items += ", ";
    if (node.is_map()) items += quote(child.key) + ": ";
    items += flow_yaml(child);
  }
  return node.is_map() ? "{" + items + "}" : "[" + items + "]";
}

std::string block_yaml(const Node& map) {
  std::string out;
  write_block(map, "", out);
  return out;
}

}  // namespace hone::config
