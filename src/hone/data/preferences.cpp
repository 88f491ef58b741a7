#include "hone/data/preferences.h"

#include <algorithm>
#include <cmath>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/data/encode.h"
#include "hone/text/messages.h"

namespace hone::data {

namespace {

// Without a column for it, the prompt is the words with which both texts begin.
std::array<Content, 2> split_off_prompt(const Json& row, const std::array<Layout, 2>& layouts,
                                        const Settings& settings) {
  const auto* chosen = layouts[0].completion.value->get_ptr<const std::string*>();
  const auto* rejected = layouts[1].completion.value->get_ptr<const std::string*>();
  if (!layouts[0].completion.is_filled() || !layouts[1].completion.is_filled())
    return {Pair(), Pair()};
  size_t shared = std::string::npos;
  if (chosen != nullptr && rejected != nullptr && (!settings.chat || settings.chat_is_guessed)) {
    shared = chosen->find_last_of(" \n",
                                  std::ranges::mismatch(*chosen, *rejected).in1 - chosen->begin());
  }
  const bool may_share_nothing = settings.is_for_reward_model && chosen != nullptr &&
                                 rejected != nullptr && shared == std::string::npos;
  if (may_share_nothing) shared = 0;
  // Two answers may just begin with the same greeting.
  const auto could_be_prompt = [&](const std::string& name) {
    const auto* text = row[name].get_ptr<const std::string*>();
    return text != nullptr && text != chosen && text != rejected &&
           (nearest(name, std::array{std::string("prompt")}) ||
            (text->size() > shared && text->find(' ') != std::string::npos));
  };
  if (shared == std::string::npos || (shared == 0 && !settings.is_for_reward_model) ||
      ((settings.chat_is_guessed || shared == 0) &&
       std::ranges::any_of(filled_columns(row), could_be_prompt))) {
    throw InputError(
        "the pair has no prompt; add a `prompt` column, or name it with data.columns.prompt");
  }
  return {Pair{chosen->substr(0, shared), chosen->substr(shared)},
          Pair{chosen->substr(0, shared), rejected->substr(shared)}};
}

float margin_in(const Column& column) {
  if (!column.is_filled()) return 0;
  const std::string text(trim(text::spelled(*column.value)));
  const Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (value.is_number() && std::isfinite(value.get<float>())) return value;
  throw InputError("`{}` is `{:.40}`; give a number such as 0.5, or leave it empty", column.name,
                   text);
}

}  // namespace

std::array<Content, 2> read_preference(const Json& row, const Settings& settings) {
  const std::array<Layout, 2> layouts =
      find_preference_layouts(row, settings.columns, settings.chat);
  if ((layouts[0].form == Form::kChat) != (layouts[1].form == Form::kChat)) {
    if (!layouts[layouts[0].form == Form::kChat ? 1 : 0].completion.is_filled())
      return {Pair(), Pair()};
    throw InputError("one answer is a whole chat and the other is not; write both alike");
  }
  if (layouts[0].form != Form::kChat && !layouts[0].prompt)
    return split_off_prompt(row, layouts, settings);
  std::array<Content, 2> sides = {read_content(layouts[0], settings),
                                  read_content(layouts[1], settings)};
  if (layouts[0].form != Form::kChat) {
    for (Content& side : sides) {
      // After whole turns, an answer is a turn of its own.
      const auto* chat = std::get_if<Chat>(&side);
      if (chat == nullptr || !chat->continues || lowercase(layouts[0].prompt.name) == "prompt")
        continue;
      throw InputError(
          "`{}` ends with the assistant's turn; end it with the user's, which the chosen and the "
          "rejected turn answer",
          layouts[0].prompt.name);
    }
    return sides;
  }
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

Example encode_preference(const Json& row, const Settings& settings) {
  auto [chosen, rejected] = read_preference(row, settings);
  Example pair = join_sides({encode(std::move(chosen), {}, settings).at(0),
                             encode(std::move(rejected), {}, settings).at(0)});
  if (settings.is_for_reward_model) pair.margin = margin_in(find_margin(row));
  return pair;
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
