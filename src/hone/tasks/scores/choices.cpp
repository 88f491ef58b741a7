#include "hone/tasks/scores/choices.h"

#include <charconv>

#include "hone/base/strings.h"
#include "hone/data/batching.h"
#include "hone/data/readers/cells.h"
#include "hone/data/readers/reader.h"
#include "hone/tasks/rewards/right_answer.h"
#include "hone/text/messages.h"
#include "hone/train/step.h"

namespace hone::tasks {
namespace {

constexpr size_t kMostChoices = 256;

// An answer is a choice's text, its letter, or its number from 0. A text that is also another
// choice's number is refused, unless the row's own types tell which is meant.
size_t right_choice(const Json& answer, const Json& choices, const config::Names& texts,
                    const Json& labels) {
  const std::string word(trim(text::spelled(answer)));
  if (const auto label = std::ranges::find(labels, Json(word)); label != labels.end())
    return label - labels.begin();
  const size_t by_text = std::ranges::find(texts, word, trim) - texts.begin();
  size_t by_place = texts.size();
  if (std::from_chars(word.data(), word.data() + word.size(), by_place).ptr !=
      word.data() + word.size())
    by_place = texts.size();
  if (word.size() == 1 && std::isalpha(static_cast<uint8_t>(word[0])) != 0)
    by_place = lowercase(word)[0] - 'a';
  if (by_place < texts.size() && answer.is_number() && choices[0].is_string()) return by_place;
  if (by_text < texts.size() && by_place < texts.size() && by_text != by_place) {
    throw InputError(
        "the answer `{}` is the text of one choice and the place of another; give its place in a "
        "form that is no choice's text",
        word);
  }
  if (std::min(by_text, by_place) < texts.size()) return std::min(by_text, by_place);
  throw InputError(
      "the answer `{:.60}` is none of the choices; give its text, its letter, or its number from 0",
      word);
}

}  // namespace

std::optional<Choices> Choices::of(const data::Prompt& prompt, const config::Reward& keys,
                                   const text::Tokenizer& tokenizer) {
  const Json* cell = data::find_column(prompt.columns, "choices");
  if (cell == nullptr || !data::Column{"", cell}.is_filled()) return std::nullopt;
  Json list =
      cell->is_string() ? data::parse_list_cell(cell->get<std::string>()).value_or(*cell) : *cell;
  Json labels = Json::array();
  if (list.contains("text")) {  // As in ARC.
    labels = list.value("label", labels);
    list = Json(list["text"]);
  }
  if (!list.is_array() || list.size() < 2 || list.size() > kMostChoices ||
      labels.size() > list.size())
    throw InputError("`choices` must be a list of 2 to {} texts", kMostChoices);
  const Json* answer = find_right_answer(prompt.columns, keys.column);
  if (answer == nullptr)
    throw InputError("the row has `choices` and no `{}`; name the right one's column with `column`",
                     keys.column.value_or("answer"));

  const bool needs_space = prompt.messages.is_null() && prompt.text.is_string() &&
                           prompt.text.get<std::string>().find_last_of(" \n") + 1 !=
                               prompt.text.get<std::string>().size();
  Choices choices;
  for (const Json& item : list) {
    const std::string& text = choices.texts.emplace_back(text::spelled(item));
    if (trim(text).empty()) throw InputError("a choice is empty; write it or remove it");
    data::Example& example = choices.examples.emplace_back(
        prompt.tokens, std::vector(prompt.tokens.size(), data::kUnscored));
    const bool adds_space = needs_space && !text.starts_with(' ');
    for (const int32_t id : tokenizer.encode_part(adds_space ? " " + text : text, false, false)) {
      example.tokens.push_back(id);
      example.labels.push_back(id);
    }
  }
  choices.right = right_choice(*answer, list, choices.texts, labels);
  return choices;
}

std::vector<size_t> likeliest_choices(const train::ModelRunner& runner,
                                      std::span<const Choices* const> rows) {
  std::vector<data::Group> groups;
  int64_t count = 0;
  for (const Choices* row : rows) count += std::ssize(groups.emplace_back(row->examples));
  std::vector<double> sums(count);
  const auto score = [count](const train::ModelRunner& own, const ops::Batch& batch) {
    return train::Loss{
        .kept = {batch.sum_by_example(own.infer_log_probabilities(own.decoder(), batch), count)}};
  };
  const auto collect = [&](const train::StepResults& results) {
    for (const auto& [batch, kept] : results.micro_batches)
      std::ranges::transform(sums, kept[0], sums.begin(), std::plus());
    runner.mesh.sum_over_portions(sums);
    return train::Metrics();
  };
  train::evaluate_step(runner, {data::make_shared_batches(groups, runner.micro_batch_tokens,
                                                          Random(0), runner.mesh.portion()),
                                score, collect});
  std::vector<size_t> chosen;
  auto first = sums.begin();
  for (const Choices* row : rows) {
    const auto last = first + std::ssize(row->texts);
    chosen.push_back(std::max_element(first, last) - first);
    first = last;
  }
  return chosen;
}

}  // namespace hone::tasks
