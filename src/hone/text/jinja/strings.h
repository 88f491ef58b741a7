#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What Python's str does, on valid UTF-8. A negative `limit` means no limit.
namespace hone::text::jinja {

enum class Side { kLeft, kRight, kBoth };
// kCapital: the first character. kWords: after each character without case, as str.title() has it.
// kSpacedWords: after a space, dash or opening bracket, as the `title` filter has it.
enum class Case { kLower, kUpper, kCapital, kWords, kSpacedWords };

bool is_space(char32_t character);
bool is_printable(char32_t character);

// Removes any of `characters`, or else white space.
std::string_view strip(std::string_view text, Side side = Side::kBoth,
                       std::optional<std::string_view> characters = std::nullopt);

// In linear time, which std::string_view::find does not promise.
size_t search(std::string_view text, std::string_view part, size_t from = 0);

// Without a separator, at runs of white space.
std::vector<std::string_view> split(std::string_view text,
                                    std::optional<std::string_view> separator, int64_t limit);
std::vector<std::string_view> split_lines(std::string_view text);

std::string replace(std::string_view text, std::string_view old_part, std::string_view new_part,
                    int64_t limit);
std::string change_case(std::string_view text, Case wanted);

// Appends within kMaxValueBytes.
void append(std::string& text, std::string_view more);

}  // namespace hone::text::jinja
