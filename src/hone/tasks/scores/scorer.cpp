#include "hone/tasks/scores/scorer.h"

#include <cmath>

#include "hone/base/log.h"
#include "hone/base/statistics.h"
#include "hone/generate/engine.h"
#include "hone/generate/layer_cache.h"
#include "hone/tasks/rewards/right_answer.h"
#include "hone/text/messages.h"
#include "hone/text/replies.h"

namespace hone::tasks {
namespace {

constexpr size_t kRowsAtOnce = 256;  // It bounds the memory, and changes no result.

int64_t bytes_of_answer(const config::Config& config, const model::Architecture& architecture) {
  const int64_t usual_prompt = std::min<int64_t>(config.data.max_length.value_or(256), 1024);
  return generate::cache_bytes(architecture, std::min(usual_prompt + config.eval.max_new_tokens,
                                                      architecture.max_positions));
}

int64_t answers_at_once(const config::Config& config, const model::Architecture& architecture) {
  return std::clamp<int64_t>((int64_t{1} << 30) / bytes_of_answer(config, architecture), 1, 32);
}

const text::Tokenizer& tokenizer_for_scores(const train::TaskSetup& setup) {
  if (setup.tokenizer == nullptr)
    throw InputError(
        "eval.metrics: they score text, and the model has no tokenizer; set tokenizer.source");
  return *setup.tokenizer;
}

// With any reasoning in <think> tags, whichever the family has.
std::string text_of_answer(const generate::Completion& answer, const data::Prompt& prompt,
                           const text::Tokenizer& tokenizer, const config::Names& stops) {
  const size_t spoken =
      answer.tokens.size() - (answer.ending == generate::Ending::kStopToken ? 1 : 0);
  const text::ReplyParts parts =
      text::parse_reply(tokenizer, prompt.tokens, std::span(answer.tokens).first(spoken), {});
  std::string text = parts.reasoning.empty() ? parts.content
                                             : text::join_reasoning(parts.reasoning, parts.content);
  for (const std::string& stop : stops) text.resize(std::min(text.find(stop), text.size()));
  return text;
}

Json shown_right_answer(const data::Question& question, const config::Config& config) {
  if (!question.reply.is_null())
    return question.reply.value("tool_calls", question.reply["content"]);
  const Json* cell = find_right_answer(question.prompt.columns, config.data.columns.completion);
  return cell != nullptr ? *cell : Json();
}

}  // namespace

Scorer::Scorer(const train::TaskSetup& setup, const train::Metrics& taken)
    : config_(setup.config),
      tokenizer_(tokenizer_for_scores(setup)),
      judge_({setup.config, setup.tokenizer, /*are_metrics=*/true}),
      names_(judge_.names()) {
  const auto listed = std::ranges::find(config_.eval.metrics, "choice", &config::Reward::name);
  if (listed != config_.eval.metrics.end()) {
    choice_ = &*listed;
    names_.emplace_back("choice");
  }
  for (std::string& name : names_) name += taken.find(name) ? "_score" : "";

  const model::Architecture& architecture = setup.architecture;
  for (auto& [set, questions] :
       data::load_questions(config_, tokenizer_,
                            {architecture.vocab_size, architecture.max_positions}, setup.threads)) {
    for (data::Question& question : questions) add_row({set, std::move(question)}, architecture);
  }
  bool is_tried = false;
  for (const Row& row : rows_) {
    if (!row.choices)
      judge_.try_on(row.question.prompt, tokenizer_, row.reply(), std::exchange(is_tried, true));
  }
  if (choice_ != nullptr &&
      std::ranges::none_of(rows_, [](const Row& row) { return row.choices.has_value(); }))
    throw InputError(
        "eval.metrics: no held-out row has a list of `choices`; add them, or remove `choice`");
  if (!is_tried && !judge_.names().empty())
    throw InputError(
        "eval.metrics: every held-out row has `choices`, which only `choice` scores; remove the "
        "others");
}

void Scorer::add_row(Row row, const model::Architecture& architecture) {
  const data::Prompt& prompt = row.question.prompt;
  try {
    generate::check_prompt(prompt.tokens, architecture);
    if (choice_ != nullptr) row.choices = Choices::of(prompt, *choice_, tokenizer_);
    for (size_t i = 0; row.choices && i < row.choices->examples.size(); ++i)
      generate::check_prompt(row.choices->examples[i].tokens, architecture);
  } catch (const InputError& error) {
    throw InputError("{}: {}", prompt.origin, error.what());
  }
  judge_.look_at(prompt);
  if (row.choices || !judge_.names().empty()) rows_.push_back(std::move(row));
}

std::vector<Json> Scorer::answer_here(const train::ModelRunner& runner,
                                      std::span<const Row* const> rows) {
  const std::vector<int32_t> stop_ids = model::stop_ids(runner.model, &tokenizer_);
  std::vector<generate::Request> requests;
  for (const Row* row : rows)
    requests.push_back({row->question.prompt.tokens,
                        config_.eval.max_new_tokens,
                        {},
                        stop_ids,
                        config_.eval.stop});
  generate::Engine engine(runner.decoder(), runner.context,
                          {&tokenizer_, answers_at_once(config_, runner.decoder().architecture()),
                           /*packs_weights=*/true});
  std::vector<Sample> samples;
  std::vector<Json> results;
  for (std::vector<generate::Completion>& one : engine.run(requests)) {
    const Row& row = *rows[samples.size()];
    const data::Prompt& prompt = row.question.prompt;
    samples.push_back({&prompt, 1, text_of_answer(one[0], prompt, tokenizer_, config_.eval.stop),
                       std::move(one[0].tokens), row.reply()});
    results.push_back({{"answer", samples.back().text},
                       {"ending", name_of(one[0].ending)},
                       {"scores", Json::object()}});
  }
  // Ranks in lockstep have the same answers, and a metric may be slow or random.
  if (runner.mesh.lockstep().rank() > 0 || samples.empty()) return results;
  for (size_t i = 0; const Verdict& verdict : judge_.score(samples, 0)) {
    Json& scores = results[i++]["scores"];
    for (size_t part = 0; part < verdict.parts.size(); ++part) {
      if (const Score& score = verdict.parts[part]) scores[names_[part]] = *score;
    }
  }
  return results;
}

std::vector<Json> Scorer::answer(const train::ModelRunner& runner,
                                 std::span<const Row* const> rows) {
  const auto [index, count] = runner.mesh.portion();
  const int64_t begin = std::ssize(rows) * index / count;
  const int64_t end = std::ssize(rows) * (index + 1) / count;
  std::vector<Json> all;
  for (const Json& portion :
       runner.mesh.by_portion(answer_here(runner, rows.subspan(begin, end - begin))))
    all.insert(all.end(), portion.begin(), portion.end());
  return all;
}

std::vector<Json> Scorer::choose(const train::ModelRunner& runner,
                                 std::span<const Row* const> rows) const {
  std::vector<const Choices*> all;
  for (const Row* row : rows) all.push_back(&*row->choices);
  std::vector<Json> results;
  for (const size_t chosen : likeliest_choices(runner, all)) {
    const Choices& row = *all[results.size()];
    results.push_back({{"right", row.texts[row.right]},
                       {"answer", row.texts[chosen]},
                       {"scores", {{names_.back(), chosen == row.right ? 1 : 0}}}});
  }
  return results;
}

void Scorer::add_to(train::Evaluation& evaluation, const train::ModelRunner& runner) {
  for (const bool has_choices : {false, true}) {
    std::vector<const Row*> rows;
    for (const Row& row : rows_) {
      if (row.choices.has_value() == has_choices) rows.push_back(&row);
    }
    for (size_t first = 0; first < rows.size(); first += kRowsAtOnce) {
      const auto part = std::span(rows).subspan(first, std::min(kRowsAtOnce, rows.size() - first));
      for (size_t i = 0;
           const Json& result : has_choices ? choose(runner, part) : answer(runner, part)) {
        const auto& [set, question, choices] = *part[i++];
        Json line = {{"set", set},
                     {"row", question.prompt.origin},
                     {"prompt", question.prompt.text},
                     {"right", shown_right_answer(question, config_)}};
        line.update(result);
        evaluation.answers.push_back(std::move(line));
      }
    }
  }
  add_means(evaluation);
  for (const std::string& name : names_) {
    if (std::isnan(evaluation.overall.find(name).value()))
      log::warn("eval.metrics: `{}` applied to no row, so it has no score", name);
  }
  const auto cut_off = std::ranges::count_if(evaluation.answers, [](const Json& line) {
    return line.value("ending", "") == name_of(generate::Ending::kMaxTokens);
  });
  if (cut_off > 0)
    log::info("{} of {} answers were cut off at eval.max_new_tokens", cut_off,
              evaluation.answers.size());
}

void Scorer::add_means(train::Evaluation& evaluation) const {
  const auto add = [&](train::Metrics& figures, const std::string* set) {
    for (const std::string& name : names_) {
      std::vector<double> scores;
      for (const Json& line : evaluation.answers) {
        if ((set == nullptr || line["set"] == *set) && line["scores"].contains(name))
          scores.push_back(line["scores"][name]);
      }
      const auto [mean, low, high] = estimate_mean(scores);
      figures.set(name, mean);
      figures.set(name + "/low", low);
      figures.set(name + "/high", high);
    }
  };
  add(evaluation.overall, nullptr);
  for (auto& [set, figures] : evaluation.sets) add(figures, &set);
}

int64_t Scorer::memory(const config::Config& config, const model::Model& model) {
  if (config.eval.metrics.empty()) return 0;
  const model::Architecture& architecture = model.decoder.architecture();
  int64_t bytes = answers_at_once(config, architecture) * bytes_of_answer(config, architecture);
  for (const model::Parameter& parameter : model.decoder.trained_parameters())
    bytes += parameter.value.nbytes();
  return bytes;
}

}  // namespace hone::tasks
