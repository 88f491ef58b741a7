#include "hone/config/text_file.h"

#include <algorithm>
#include <bit>
#include <cctype>

#include "hone/base/error.h"
#include "hone/base/strings.h"

namespace hone::config {
namespace {

constexpr size_t kMaxBytes = size_t{1} << 20;

bool is_surrogate(char32_t code) { return code >= 0xD800 && code < 0xE000; }

void append_utf8(std::string& text, char32_t code) {
  const int tail = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  text += static_cast<char>(tail == 0 ? code : (0xFF80U >> tail) | (code >> (6 * tail)));
  for (int i = tail - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](size_t i) -> char32_t {
    return static_cast<uint8_t>(bytes[i + !big_endian]) << 8 |
           static_cast<uint8_t>(bytes[i + big_endian]);
  };
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    char32_t code = unit(i);
    if (code >> 10 == 0x36 && i + 3 < bytes.size() && unit(i + 2) >> 10 == 0x37) {
      i += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(i) & 0x3FF));
    }
    append_utf8(text, code);
  }
  return text;
}

std::string decode(std::string bytes) {
  if (bytes.size() >= 2 && bytes.size() % 2 == 0) {
    if (bytes.starts_with("\xFE\xFF") || bytes[0] == 0) return from_utf16(bytes, true);
    if (bytes.starts_with("\xFF\xFE") || bytes[1] == 0) return from_utf16(bytes, false);
  }
  return bytes;
}

struct Reference {
  std::string_view written;
  std::string name;
  std::optional<std::string> fallback;
};

// `text` starts with $. The name is empty if what follows is no reference.
Reference read_reference(std::string_view text) {
  const bool braced = text.starts_with("${");
  const size_t begin = braced ? 2 : 1;
  size_t end = begin;
  while (end < text.size() && (std::isalnum(static_cast<uint8_t>(text[end])) || text[end] == '_')) {
    ++end;
  }
  const std::string name(text.substr(begin, end - begin));
  if (!braced) return {text.substr(0, end), name};
  if (text.substr(end, 1) == "}") return {text.substr(0, end + 1), name};
  const size_t close = text.find_first_of("$}", end);
  if (text.substr(end, 2) != ":-" || close == std::string_view::npos || text[close] != '}') {
    return {text.substr(0, end)};
  }
  return {text.substr(0, close + 1), name, std::string(text.substr(end + 2, close - end - 2))};
}

}  // namespace

std::string read_text_file(const fs::path& path) {
  const std::string decoded = decode(read_file(path, kMaxBytes));
  std::string_view rest = decoded;
  while (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  if (rest.ends_with('\x1A')) rest.remove_suffix(1);  // The end mark of old Windows tools.
  std::string text;
  for (size_t i = 0; i < rest.size(); ++i) {
    if (rest.substr(i, 2) == "\r\n") continue;
    const char c = rest[i] == '\r' ? '\n' : rest[i];
    if (static_cast<uint8_t>(c) < ' ' && c != '\n' && c != '\t') {
      throw InputError("{}:{}: holds the control character 0x{:02X}; save it as UTF-8 text",
                       path.string(), std::ranges::count(text, '\n') + 1, static_cast<int>(c));
    }
    text += c;
  }
  return text;
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const auto lead = static_cast<uint8_t>(text[0]);
    const int ones = std::countl_one(lead);
    const std::string_view bytes = text.substr(0, std::max(ones, 1));
    char32_t code = lead & (0x7F >> ones);
    for (const char c : bytes.substr(1)) code = code << 6 | (c & 0x3F);
    if (code > 0x10FFFF || is_surrogate(code)) return false;
    std::string canonical;
    append_utf8(canonical, code);
    if (canonical != bytes) return false;
    text.remove_prefix(bytes.size());
  }
  return true;
}

std::string expand_home(const std::string& path) {
  const auto home = environment("HOME");
  return home && (path == "~" || path.starts_with("~/")) ? *home + path.substr(1) : path;
}

std::optional<std::string> expand_variables(std::string_view text, size_t max_bytes,
                                            const std::map<std::string, std::string>& others) {
  std::string result;
  for (size_t at = text.find('$'); at != std::string_view::npos; at = text.find('$')) {
    const auto [written, name, fallback] = read_reference(text.substr(at));
    std::optional<std::string> value = environment(name.c_str());
    if (!value && others.contains(name)) value = others.at(name);
    if (fallback && value.value_or("").empty()) value = fallback;
    result.append(text.substr(0, at)).append(value ? *value : written);
    if (result.size() > max_bytes) return std::nullopt;
    text.remove_prefix(at + written.size());
  }
  result.append(text);
  return result.size() <= max_bytes ? std::optional(result) : std::nullopt;
}

}  // namespace hone::config
