#include "hone/report/excerpts.h"

#include <nlohmann/json.hpp>

#include "hone/data/readers/text_stream.h"

namespace hone::report {

// Both ends stay: a question closes its prompt, and a result its answer.
std::string without_middle(const std::string& text) {
  constexpr size_t kLongestText = 4000;
  if (text.size() <= kLongestText) return text;
  const size_t head = data::character_start(text, kLongestText / 2);
  const size_t tail = data::character_start(text, text.size() - kLongestText / 2);
  return fmt::format("{}\n[… {} bytes left out …]\n{}", text.substr(0, head), tail - head,
                     text.substr(tail));
}

std::string plain_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : dump_json(value);
}

std::string prompt_text(const Json& prompt) {
  if (!prompt.is_array()) return plain_text(prompt);
  std::string text;
  for (const Json& turn : prompt) {
    const bool is_message = turn.contains("role") && turn.contains("content");
    if (!text.empty()) text += '\n';
    text += is_message ? plain_text(turn["role"]) + ": " + plain_text(turn["content"])
                       : plain_text(turn);
  }
  return text;
}

}  // namespace hone::report
