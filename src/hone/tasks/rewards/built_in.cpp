#include <functional>

#include "hone/base/strings.h"
#include "hone/data/readers/cells.h"
#include "hone/tasks/rewards/chrf.h"
#include "hone/tasks/rewards/gsm8k.h"
#include "hone/tasks/rewards/math.h"
#include "hone/tasks/rewards/right_answer.h"
#include "hone/tasks/rewards/structured.h"
#include "hone/text/messages.h"
#include "hone/text/pattern.h"
#include "hone/text/replies.h"
#include "hone/text/unicode.h"

namespace hone::tasks {

namespace {

using Rule = std::function<Score(const Sample&)>;

class BuiltIn final : public Reward {
 public:
  BuiltIn(const std::string& kind, const RewardSetup& setup, Rule rule)
      : Reward(kind, (setup.are_metrics ? "the metric " : "the reward ") + kind),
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

// As GSM8K is usually scored: the number after `####` or `<answer>`, or else the last one.
bool has_right_number(std::string_view text, std::string_view solution) {
  static const text::Pattern number = text::Pattern::perl(R"((?:(?<![\w)])-)?\d++(?:\.\d++)?)");
  const auto result_in = [](std::string_view whole) -> std::optional<double> {
    const std::string plain = without_digit_groups(whole);
    const size_t mark =
        plain.find("<answer>") != std::string::npos ? plain.find("<answer>") : plain.find("####");
    const auto first = mark != std::string::npos ? number.find(plain, mark) : std::nullopt;
    const std::string digits(
        first ? std::string_view(plain).substr(first->begin, first->end - first->begin)
              : last_match(number, plain));
    return digits.empty() ? std::nullopt : std::optional(std::strtod(digits.c_str(), nullptr));
  };
  const std::optional<double> right = result_in(solution);
  if (!right) throw InputError("the right answer has no number; name its column with `column`");
  return result_in(text) == right;
}

Score score_calls(const Sample& sample, const config::Reward& keys,
                  const text::Tokenizer& tokenizer) {
  const Json tools = text::normalize_tools(&sample.prompt->tools);
  Json right = Json::array();
  if (sample.reply != nullptr && !keys.column) {
    right = sample.reply->value("tool_calls", right);
  } else if (const Json* cell = find_right_answer(sample.prompt->columns, keys.column)) {
    right =
        cell->is_string() ? data::parse_list_cell(cell->get<std::string>()).value_or(right) : *cell;
  }
  if (right.empty() && tools.empty()) return std::nullopt;
  // A row may have calls and offer no tools, as when a system message describes them.
  const Json known = tools.empty() ? Json::array({Json{{"function", Json::object()}}}) : tools;
  return are_same_calls(
      text::parse_reply(tokenizer, sample.prompt->tokens, sample.ids, known).calls, right);
}

Rule rule_for(const config::Reward& keys, const RewardSetup& setup) {
  const auto answer_of = [column = keys.column, &config = setup.config](const Sample& sample) {
    return right_answer(sample, column, config);
  };
  const auto said = [setup](const Sample& sample) { return setup.answer_in(sample); };
  const auto pattern =
      keys.pattern ? std::optional(text::Pattern::perl(*keys.pattern)) : std::nullopt;
  if (keys.name == "gsm8k" && setup.are_metrics)
    return [=](const Sample& sample) { return has_right_number(said(sample), answer_of(sample)); };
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
      return matches_exactly(said(sample), answer_of(sample), pattern, ignores_case);
    };
  }
  if (keys.name == "regex")
    return [=](const Sample& sample) { return pattern->find(sample.text, 0).has_value(); };
  if (keys.name == "json") return [=](const Sample& sample) { return Json::accept(said(sample)); };
  if (keys.name == "fields") {
    return [=, names = keys.fields](const Sample& sample) {
      return share_of_right_fields(said(sample), answer_of(sample), names);
    };
  }
  if (keys.name == "chrf")
    return [=](const Sample& sample) { return chrf(said(sample), answer_of(sample)); };
  if (keys.name == "tool_call") {
    if (setup.tokenizer == nullptr || !text::ReplyFormat::of(*setup.tokenizer).has_calls)
      throw InputError(
          "the chat template has no calls of tools that hone can read; set "
          "tokenizer.chat_template");
    return [=](const Sample& sample) { return score_calls(sample, keys, *setup.tokenizer); };
  }
  const config::Config& config = setup.config;
  return [target = keys.target,
          most = setup.are_metrics ? config.eval.max_new_tokens
                                   : config.reinforcement()->max_new_tokens](const Sample& sample) {
    return 1 - static_cast<double>(std::abs(std::ssize(sample.ids) - target)) / most;
  };
}

}  // namespace

std::unique_ptr<Reward> make_built_in(const config::Reward& keys, const RewardSetup& setup) {
  if (keys.schema) return make_schema_reward(keys, setup);
  const bool compares_text = keys.needs_right_answer() && keys.name != "tool_call" && !keys.column;
  const auto rule = [compares_text, own = rule_for(keys, setup)](const Sample& sample) {
    const bool is_call = sample.reply != nullptr && sample.reply->contains("tool_calls");
    return compares_text && is_call ? Score() : own(sample);
  };
  return std::make_unique<BuiltIn>(keys.name, setup, rule);
}

}  // namespace hone::tasks
