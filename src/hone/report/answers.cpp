#include "hone/report/answers.h"

#include <algorithm>
#include <numeric>

#include "hone/base/error.h"
#include "hone/base/statistics.h"
#include "hone/report/excerpts.h"
#include "hone/report/step_log.h"

namespace hone::report {
namespace {

constexpr size_t kMostShownRows = 200;

// How far the scores are from 1, which is full marks for most.
double shortfall(const Json& line) {
  double sum = 0;
  for (const Json& score : line["scores"]) sum += std::max(1 - score.get<double>(), 0.0);
  return sum;
}

Json shown_answer(const Json& line) {
  return {{"text", without_middle(plain_text(line["answer"]))},
          {"scores", line["scores"]},
          {"ending", line.value("ending", Json())}};
}

}  // namespace

Answers::Answers(const fs::path& file) {
  std::map<std::string, int> copies;
  read_step_log(file, [&](int64_t step, const Json& line) {
    if (!line.contains("prompt") || !line.contains("answer") ||
        !line.value("scores", Json()).is_object() ||
        !std::ranges::all_of(line["scores"], &Json::is_number))
      throw InputError("no `prompt`, `answer` or `scores`; correct or remove the line");
    if (step != step_) {
      if (step_ == 0) before_ = std::move(after_);
      after_.clear();
      copies.clear();
      names_.clear();
      step_ = step;
    }
    const std::string key = dump_json(
        Json::array({line.value("set", Json()), line["prompt"], line.value("right", Json())}));
    after_[{key, copies[key]++}] = line;
    for (const auto& [name, score] : line["scores"].items()) {
      if (std::ranges::count(names_, name) == 0) names_.push_back(name);
    }
  });
}

Json Answers::compare(const Lines& own, const Lines& other, const std::vector<std::string>& names) {
  Json results = Json::array();
  for (const std::string& name : names) {
    std::vector<double> differences;
    double own_sum = 0;
    for (const auto& [key, line] : own) {
      const auto theirs = other.find(key);
      if (theirs == other.end() || !line["scores"].contains(name) ||
          !theirs->second["scores"].contains(name))
        continue;
      own_sum += line["scores"][name].get<double>();
      differences.push_back(line["scores"][name].get<double>() -
                            theirs->second["scores"][name].get<double>());
    }
    if (differences.empty()) continue;
    const double count = std::ssize(differences);
    const double lead = std::accumulate(differences.begin(), differences.end(), 0.0);
    results.push_back({{"name", name},
                       {"rows", count},
                       {"own", own_sum / count},
                       {"other", (own_sum - lead) / count},
                       {"p", paired_p_value(differences)}});
  }
  return results;
}

Json Answers::compare(const Answers& other) const { return compare(after_, other.after_, names_); }

Json Answers::summary() const {
  if (after_.empty()) return {};
  Json scores = Json::array();
  for (const std::string& name : names_) {
    std::vector<double> values;
    for (const auto& [key, line] : after_) {
      if (line["scores"].contains(name)) values.push_back(line["scores"][name]);
    }
    const auto [mean, low, high] = estimate_mean(values);
    const Json with_base = compare(after_, before_, {name});
    scores.push_back({{"name", name},
                      {"mean", mean},
                      {"low", low},
                      {"high", high},
                      {"base", with_base.empty() ? Json() : with_base[0]}});
  }
  std::vector<const Lines::value_type*> worst_first;
  for (const auto& entry : after_) worst_first.push_back(&entry);
  std::ranges::stable_sort(worst_first, std::greater(),
                           [](const auto* entry) { return shortfall(entry->second); });
  Json rows = Json::array();
  for (const auto* entry :
       std::span(worst_first).first(std::min(kMostShownRows, worst_first.size()))) {
    const auto& [key, line] = *entry;
    const Json right = line.value("right", Json());
    rows.push_back({{"row", fs::path(plain_text(line.value("row", Json("")))).filename().string()},
                    {"prompt", without_middle(prompt_text(line["prompt"]))},
                    {"right", right.is_null() ? right : Json(without_middle(plain_text(right)))},
                    {"before", before_.contains(key) ? shown_answer(before_.at(key)) : Json()},
                    {"after", shown_answer(line)}});
  }
  const auto failures = std::ranges::count_if(
      worst_first, [](const auto* entry) { return shortfall(entry->second) > 0; });
  return {{"step", step_},
          {"total", after_.size()},
          {"failures", failures},
          {"scores", scores},
          {"rows", rows}};
}

}  // namespace hone::report
