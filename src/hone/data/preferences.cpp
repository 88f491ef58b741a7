#include "hone/data/preferences.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/data/encode.h"

namespace hone::data {

namespace {

// Without a column for it, the prompt is the words with which both texts begin.
std::array<Content, 2> split_off_prompt(const std::array<Layout, 2>& layouts,
                                        const Settings& settings) {
  const auto* chosen = layouts[0].completion.value->get_ptr<const std::string*>();
  const auto* rejected = layouts[1].completion.value->get_ptr<const std::string*>();
  size_t shared = std::string::npos;
  if (chosen != nullptr && rejected != nullptr && !settings.chat) {
    shared = chosen->find_last_of(" \n",
                                  std::ranges::mismatch(*chosen, *rejected).in1 - chosen->begin());
  }
  if (shared == std::string::npos || shared == 0) {
    throw InputError(
        "the pair has no prompt; add a `prompt` column, or name it with data.columns.prompt");
  }
  return {Pair{chosen->substr(0, shared), chosen->substr(shared)},
          Pair{chosen->substr(0, shared), rejected->substr(shared)}};
}

std::array<Content, 2> read_sides(const Json& row, const Settings& settings) {
  const std::array<Layout, 2> layouts =
      find_preference_layouts(row, settings.columns, settings.chat);
  if ((layouts[0].form == Form::kChat) != (layouts[1].form == Form::kChat)) {
    throw InputError("one answer is a whole chat and the other is not; write both alike");
  }
  if (layouts[0].form != Form::kChat && !layouts[0].prompt)
    return split_off_prompt(layouts, settings);
  std::array<Content, 2> sides = {read_content(layouts[0], settings),
                                  read_content(layouts[1], settings)};
  if (layouts[0].form != Form::kChat) return sides;
  // The turns that both chats share are the prompt, whoever speaks them.
  Chat& chosen = std::get<Chat>(sides[0]);
  Chat& rejected = std::get<Chat>(sides[1]);
  size_t shared = 0;
  while (shared + 1 < std::min(chosen.messages.size(), rejected.messages.size()) &&
         chosen.messages[shared] == rejected.messages[shared]) {
    ++shared;
  }
  chosen.first_scored_message = rejected.first_scored_message = shared;
  return sides;
}

}  // namespace

Example encode_preference(const Json& row, const Settings& settings) {
  auto [chosen, rejected] = read_sides(row, settings);
  return join_sides(
      {encode(std::move(chosen), {}, settings), encode(std::move(rejected), {}, settings)});
}

std::array<Example, 2> sides_of(const Example& pair) {
  if (pair.borders.empty()) return {};
  const auto part = [&](int64_t begin, int64_t end) {
    return Example{{pair.tokens.begin() + begin, pair.tokens.begin() + end},
                   {pair.labels.begin() + begin, pair.labels.begin() + end}};
  };
  return {part(0, pair.borders[0]), part(pair.borders[0], pair.size())};
}

Example join_sides(const std::array<Example, 2>& sides) {
  if (sides[0].scored_count() == 0 || sides[1].scored_count() == 0) return {};
  Example pair = sides[0];
  pair.borders = {static_cast<int32_t>(pair.size())};
  pair.tokens.insert(pair.tokens.end(), sides[1].tokens.begin(), sides[1].tokens.end());
  pair.labels.insert(pair.labels.end(), sides[1].labels.begin(), sides[1].labels.end());
  return pair;
}

}  // namespace hone::data
