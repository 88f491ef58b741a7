#include <functional>

#include "hone/base/strings.h"
#include "hone/data/readers/cells.h"
#include "hone/data/readers/reader.h"
#include "hone/model/deferred.h"
#include "hone/tasks/rewards/gsm8k.h"
#include "hone/tasks/rewards/math.h"
#include "hone/tasks/rewards/reward.h"
#include "hone/text/pattern.h"
#include "hone/text/unicode.h"

namespace hone::tasks {

namespace {

using Rule = std::function<double(const Sample&)>;

class BuiltIn final : public Reward {
 public:
  BuiltIn(const std::string& kind, Rule rule)
      : Reward(kind, "the reward " + kind),
        rule_(std::move(rule)),
        full_marks_(kind == "gsm8k" ? kGsm8kFullMarks : 1) {}

  std::vector<Score> score(std::span<const Sample> samples, int64_t /*step*/) override {
    std::vector<Score> scores;
    try {
      for (const Sample& sample : samples) scores.emplace_back(rule_(sample));
    } catch (const InputError& error) {
      throw RewardFailure("{}", error.what()).of(scores.size());
    }
    return scores;
  }

  double full_marks() const override { return full_marks_; }

 private:
  Rule rule_;
  double full_marks_;
};

std::string right_answer(const Json& row, const std::optional<std::string>& named) {
  const auto filled = [](const Json& object, std::string_view name) {
    const Json* value = object.is_object() ? data::find_column(object, name) : nullptr;
    return value != nullptr && !value->is_null() ? value : nullptr;
  };
  const Json* found = named ? filled(row, *named) : nullptr;
  for (const char* name : {"answer", "ground_truth", "reward_model", "solution", "completion",
                           "target", "expected_answer"}) {
    if (found == nullptr && !named) found = filled(row, name);
  }
  // In a table, verl's map is text.
  const auto map = found != nullptr && found->is_string()
                       ? data::parse_list_cell(found->get<std::string>())
                       : std::nullopt;
  if (map && map->contains("ground_truth")) found = &*map;
  if (found != nullptr && found->is_object())
    found = filled(*found, "ground_truth");  // As verl has it.
  if (found == nullptr || found->is_structured()) {
    throw InputError(
        "the row has no text or number in `{}`; name the right answer's column with `column`",
        named.value_or("answer"));
  }
  return found->is_string() ? found->get<std::string>() : found->dump();
}

std::string_view last_match(const text::Pattern& pattern, std::string_view text) {
  std::string_view last;
  for (size_t at = 0; at < text.size();) {
    const auto match = pattern.find(text, at);
    if (!match) break;
    if (match->end > match->begin) last = text.substr(match->begin, match->end - match->begin);
    if (std::exchange(at, match->end) == match->end) text::next_character(text, at);
  }
  return last;
}

// 1000 for 1,000, of which a pattern of digits would see only the end.
std::string without_digit_groups(std::string_view text) {
  static const text::Pattern grouped =
      text::Pattern::perl(R"((?<![\d,])\d{1,3}(?:,\d{3})++(?!\d))");
  std::string plain;
  size_t at = 0;
  while (const auto match = grouped.find(text, at)) {
    plain += text.substr(at, match->begin - at);
    std::ranges::remove_copy(text.substr(match->begin, match->end - match->begin),
                             std::back_inserter(plain), ',');
    at = match->end;
  }
  return plain.append(text.substr(at));
}

// The answer may be a worked solution, in which the result is found as it is in the sample.
bool matches_exactly(std::string_view text, std::string_view solution,
                     const std::optional<text::Pattern>& pattern, bool ignores_case) {
  const auto same = [&](std::string_view a, std::string_view b) {
    return ignores_case ? lowercase(trim(a)) == lowercase(trim(b)) : trim(a) == trim(b);
  };
  const std::string_view result = final_answer(solution);
  if (!pattern) return same(text, solution) || same(text, result);
  if (same(last_match(*pattern, text), result)) return true;
  const std::string sample = without_digit_groups(text);
  const std::string right = without_digit_groups(result);
  // A bare number counts whole: 5 is not 2.5, even to a pattern of digits.
  const bool is_number = right.find_first_not_of("+-.0123456789") == std::string::npos;
  const std::string_view wanted = is_number ? right : last_match(*pattern, right);
  return !wanted.empty() && same(last_match(*pattern, sample), wanted);
}

Rule rule_for(const config::Reward& keys, const config::Config& config) {
  const auto answer_of =
      [column = keys.column ? keys.column : config.data.columns.completion](const Sample& sample) {
        return right_answer(sample.prompt->columns, column);
      };
  const auto pattern =
      keys.pattern ? std::optional(text::Pattern::perl(*keys.pattern)) : std::nullopt;
  if (keys.name == "gsm8k" || keys.name == "gsm8k_verl") {
    const auto score = keys.name == "gsm8k" ? score_tagged_answer : score_marked_answer;
    return [=](const Sample& sample) { return score(sample.text, answer_of(sample)); };
  }
  if (keys.name == "math") {
    return [=, tags = keys.tags](const Sample& sample) {
      return has_right_answer(sample.text, final_answer(answer_of(sample)), tags[0], tags[1]);
    };
  }
  if (keys.name == "exact_match") {
    return [=, ignores_case = keys.ignore_case](const Sample& sample) {
      return matches_exactly(sample.text, answer_of(sample), pattern, ignores_case);
    };
  }
  if (keys.name == "regex")
    return [=](const Sample& sample) { return pattern->find(sample.text, 0).has_value(); };
  if (keys.name == "json") return [](const Sample& sample) { return Json::accept(sample.text); };
  return [target = keys.target, most = config.grpo->max_new_tokens](const Sample& sample) {
    return 1 - static_cast<double>(std::abs(std::ssize(sample.ids) - target)) / most;
  };
}

}  // namespace

std::unique_ptr<Reward> make_built_in(const config::Reward& keys, const config::Config& config) {
  return std::make_unique<BuiltIn>(keys.name, rule_for(keys, config));
}

}  // namespace hone::tasks
