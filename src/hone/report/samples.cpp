#include "hone/report/samples.h"

#include <nlohmann/json.hpp>

#include "hone/base/error.h"
#include "hone/report/excerpts.h"
#include "hone/report/step_log.h"

namespace hone::report {
namespace {

constexpr size_t kMostSteps = 16;
constexpr size_t kMostPrompts = 4;
constexpr size_t kMostAnswers = 16;

// Of a very long conversation, the first and the last turns.
Json turns_of(const Json& messages) {
  constexpr size_t kAtEachEnd = 16;
  Json turns = Json::array();
  for (size_t i = 0; i < messages.size(); ++i) {
    if (i >= kAtEachEnd && i + kAtEachEnd < messages.size()) {
      if (i == kAtEachEnd)
        turns.push_back(
            {{"role", "…"}, {"text", fmt::format("{} more", messages.size() - 2 * kAtEachEnd)}});
      continue;
    }
    const Json message = messages[i].is_object() ? messages[i] : Json{{"content", messages[i]}};
    std::string text = plain_text(message.value("content", Json("")));
    if (message.contains("reasoning_content"))
      text = fmt::format("({})\n{}", plain_text(message["reasoning_content"]), text);
    for (const Json& call : message.value("tool_calls", Json::array())) {
      const Json function = call.contains("function") && call["function"].is_object()
                                ? call["function"]
                                : Json::object();
      text += fmt::format("{}{}({})", text.empty() ? "" : "\n",
                          plain_text(function.value("name", Json())),
                          plain_text(function.value("arguments", Json())));
    }
    turns.push_back({{"role", without_middle(plain_text(message.value("role", Json())))},
                     {"text", without_middle(text)}});
  }
  return turns;
}

// The samples of one step. Those of one prompt follow each other.
class StepSamples {
 public:
  explicit StepSamples(int64_t step) : step_(step) {}

  int64_t step() const { return step_; }

  void add(const Json& row) {
    ++total_;
    // The `samples` callback has no groups: each line is a prompt of its own.
    const int64_t group =
        row.value("group", Json()).is_number() ? row["group"].get<int64_t>() : total_;
    if (prompts_ == 0 || group != group_) {
      group_ = group;
      if (++prompts_ <= kMostPrompts) {
        groups_.push_back(
            {{"prompt", without_middle(prompt_text(row["prompt"]))}, {"answers", Json::array()}});
      }
    }
    if (prompts_ > kMostPrompts || groups_.back()["answers"].size() == kMostAnswers) return;
    Json answer = {{"text", without_middle(plain_text(row["completion"]))}};
    for (const char* key : {"reward", "rewards", "advantage", "ending"}) {
      if (row.contains(key)) answer[key] = row[key];
    }
    if (row.value("messages", Json()).is_array()) answer["turns"] = turns_of(row["messages"]);
    groups_.back()["answers"].push_back(std::move(answer));
  }

  Json to_json() const { return {{"step", step_}, {"total", total_}, {"groups", groups_}}; }

 private:
  int64_t step_;
  int64_t total_ = 0;
  int64_t group_ = 0;
  size_t prompts_ = 0;
  Json::array_t groups_;
};

}  // namespace

Json select_samples(const fs::path& file) {
  // All but the newest are every `stride`th step of the file.
  std::vector<StepSamples> kept;
  int64_t stride = 1;
  int64_t steps = 0;
  read_step_log(file, [&](int64_t step, const Json& row) {
    if (!row.contains("prompt") || !row.contains("completion"))
      throw InputError("no `prompt` or no `completion`; correct or remove the line");
    if (kept.empty() || kept.back().step() != step) {
      if (!kept.empty() && (steps - 1) % stride != 0) kept.pop_back();
      if (kept.size() == kMostSteps) {
        for (size_t i = 1; i < kMostSteps / 2; ++i) kept[i] = std::move(kept[2 * i]);
        kept.erase(kept.begin() + kMostSteps / 2, kept.end());
        stride *= 2;
      }
      kept.emplace_back(step);
      ++steps;
    }
    kept.back().add(row);
  });
  Json shown = Json::array();
  for (const StepSamples& samples : kept) shown.push_back(samples.to_json());
  return {{"total", steps}, {"steps", std::move(shown)}};
}

}  // namespace hone::report
