#include "hone/cli/init/choices.h"

#include <cmath>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/os/machine.h"
#include "hone/base/strings.h"
#include "hone/config/defaults.h"
#include "hone/data/columns.h"
#include "hone/data/paths.h"
#include "hone/data/readers/reader.h"
#include "hone/data/settings.h"
#include "hone/data/splits.h"
#include "hone/data/stream/stream.h"
#include "hone/formats/initial.h"
#include "hone/plan/notes.h"
#include "hone/plan/planner.h"
#include "hone/tasks/tasks.h"
#include "hone/text/messages.h"
#include "hone/train/idle_keys.h"

namespace hone::cli {
namespace {

constexpr const char* kSmallModel = "HuggingFaceTB/SmolLM2-135M-Instruct";
constexpr int64_t kPackedLength = 1024;
constexpr int64_t kShortestLength = 128;
constexpr int64_t kLengthUnit = 64;

int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Nothing for a file of tokens.
std::optional<data::Row> first_row(const config::Data& data) {
  if (data.train.empty()) throw InputError("data.train: missing; name a data file");
  const std::string& source = data.train.front().path;
  if (source == config::Data::kSynthetic)
    throw InputError("`synthetic` has no rows to look at; name a data file");
  const data::Settings settings{.columns = data.columns};
  for (const fs::path& file : data::find_files(source)) {
    if (data::is_token_file(file)) return std::nullopt;
    if (data::Row row; data::open_rows(file, settings.named_columns(), data.encoding)->next(row))
      return row;
  }
  throw InputError("{}: has no rows; add some", source);
}

std::optional<data::Form> form_of(const Json& row, const config::Columns& columns) {
  try {
    return data::find_layout(row, columns, /*chat=*/false).form;
  } catch (const InputError&) {
    return std::nullopt;  // Another task's row, or a fault that reading the file will place.
  }
}

bool is_preference(const Json& row, const config::Columns& columns) {
  try {
    data::find_preference_layouts(row, columns, /*chat=*/false);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

// Only a column that is called `label` or the like says that the rows are to be told apart.
std::optional<data::Form> labelled_form(const Json& row, const config::Columns& columns) {
  try {
    const data::Layout layout = data::find_labelled_layout(row, columns, /*chat=*/false);
    const std::string name = lowercase(layout.label.name);
    if (columns.label || name == "label" || name == "kto_tag") return layout.form;
    return std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

void choose_model(Draft& draft) {
  if (draft.is_given("model.architecture")) return;
  draft.choose("model.source", kSmallModel, "small enough for a CPU; or any hub id or folder");
  draft.choose("model.lora", {{"rank", 16}}, "`null` trains every weight, in far more memory");
}

void choose_task(Draft& draft, const std::optional<data::Row>& row) {
  const config::Columns columns = draft.resolve().data.columns;
  const bool names_a_form = columns.text || columns.completion || columns.messages;
  const std::optional<data::Form> labelled =
      row ? labelled_form(row->value, columns) : std::nullopt;
  if (draft.is_given("ppo")) {
    draft.choose("task", "ppo", "since there is a `ppo` section");
  } else if (draft.is_given("reward")) {
    draft.choose("task", "reward", "since there is a `reward` section");
  } else if (draft.is_given("kto")) {
    draft.choose("task", "kto", "since there is a `kto` section");
  } else if (draft.is_given("grpo")) {
    draft.choose("task", "grpo", "since there are rewards");
  } else if (draft.is_given("distill")) {
    draft.choose("task", "distill", "since there is a teacher");
  } else if (draft.is_given("dpo")) {
    draft.choose("task", "dpo", "since there is a `dpo` section");
  } else if (columns.chosen || (row && !names_a_form && is_preference(row->value, columns))) {
    draft.choose("task", "dpo",
                 "the rows hold a chosen and a rejected answer; `reward` learns to score them");
  } else if (labelled == data::Form::kText) {
    draft.choose("task", "reward",
                 "the rows hold a text and its label, so this trains a classifier");
  } else if (labelled && data::verdict_of(*data::find_label(row->value, columns).value)) {
    draft.choose("task", "kto", "the rows hold answers that are labelled as good or bad");
  } else if (!row || form_of(row->value, columns) == data::Form::kText) {
    draft.choose("task", "pretrain", "the data is plain text or tokens, packed into full rows");
  } else {
    draft.choose("task", "sft", "learn to give the rows' answers");
  }
}

void choose_chat(Draft& draft, const std::optional<data::Row>& row,
                 const text::Tokenizer* tokenizer) {
  if (!row || tokenizer == nullptr || !tokenizer->has_chat_template()) return;
  const config::Config config = draft.resolve();
  if ((!config.learns_tokens() &&
       labelled_form(row->value, config.data.columns) != data::Form::kText) ||
      form_of(row->value, config.data.columns) == data::Form::kPair) {
    draft.choose("data.chat", true, "put each row in the model's chat template");
  }
}

bool packs(const config::Config& config) {
  return config.data.pack.value_or(config.task == "pretrain");
}

data::ModelLimits limits_of(const config::Config& config, const text::Tokenizer* tokenizer) {
  const model::Model model = formats::initial_model(config, tokenizer, formats::Content::kShapes);
  return {model.decoder.architecture().vocab_size, model.decoder.architecture().max_positions};
}

int64_t greatest_length(const config::Config& config, data::ModelLimits limits) {
  return packs(config) ? std::min(kPackedLength, limits.max_positions) : limits.max_positions;
}

data::Dataset read_rows(Draft draft, const text::Tokenizer* tokenizer, data::ModelLimits limits) {
  draft.choose("data.max_length", greatest_length(draft.resolve(), limits));
  config::Config config = draft.resolve();
  config.data.eval_fraction = 0;
  const auto threads = static_cast<int>(config.train.threads.value_or(usable_cores()));
  const data::Splits splits = data::load_splits(config, tokenizer, limits, threads);
  return splits.stream ? splits.stream->first_rows() : splits.train;
}

struct Fit {
  explicit Fit(const config::Config& config) {
    const Json plan = plan::make_plan(config, tasks::needs_of);
    needed = plan["memory"]["total"];
    limit = plan["memory"]["limit"];
    notes = plan["notes"].get<std::vector<std::string>>();
    offer = plan::offer_of_int8(config, plan);
    // A machine's memory is not all ours, but a limit that the user states is.
    is_enough = needed <= (config.train.memory_gib ? 1 : 0.9) * limit;
  }

  int64_t needed = 0;
  int64_t limit = 0;
  bool is_enough = false;
  std::vector<std::string> notes;
  std::optional<std::string> offer;
};

// Tries 4-bit weights before shorter rows, which would lose data.
void fit_in_memory(Draft& draft, int64_t full_length, const std::string& full_comment) {
  const config::Config config = draft.resolve();
  const bool may_quantize = config.model.lora && !draft.is_given("model.quantize");
  // GRPO drops a prompt that is too long, and could be left with none.
  const bool may_shorten = !draft.is_given("data.max_length") && config.reinforcement() == nullptr;
  for (int64_t length = full_length;; length = std::max(length / 2, kShortestLength)) {
    Draft trial = draft;
    trial.choose("data.max_length", length,
                 length == full_length ? full_comment : "longer rows would not fit in memory");
    Fit fit(trial.resolve());
    if (!fit.is_enough && may_quantize) {
      trial.choose("model.quantize", "nf4", "frozen weights in 4 bits, to fit in memory");
      fit = Fit(trial.resolve());
    }
    if (fit.is_enough) {
      draft = std::move(trial);
      return;
    }
    if (may_shorten && length > kShortestLength) continue;
    throw InputError(
        "the smallest run of this model needs {} of memory and there is {}; choose a smaller "
        "--model{}, or give train.memory_gib=N to plan for another machine",
        format_bytes(fit.needed), format_bytes(fit.limit),
        config.model.lora ? "" : ", use model.lora");
  }
}

void choose_length(Draft& draft, const data::Stats& stats, data::ModelLimits limits) {
  const config::Config config = draft.resolve();
  const int64_t greatest = greatest_length(config, limits);
  if (packs(config)) {
    fit_in_memory(draft, greatest, "tokens in each packed row");
    return;
  }
  // A prompt needs room for its answer.
  const int64_t needed =
      stats.longest +
      (config.reinforcement() != nullptr ? config.reinforcement()->max_new_tokens : 0);
  const int64_t length = std::min(divide_up(needed, kLengthUnit) * kLengthUnit, greatest);
  fit_in_memory(draft, length,
                stats.cut > 0 ? "longer rows are cut"
                              : fmt::format("the longest row has {} tokens", stats.longest));
}

void choose_batch_size(Draft& draft, int64_t rows) {
  const bool is_few = rows < 200 || draft.resolve().reinforcement() != nullptr;
  const int many = rows < 10'000 ? 8 : 32;
  draft.choose("data.batch_size", is_few ? 4 : many, "rows in each step");
}

// Returns about how many steps the run takes.
int64_t choose_duration(Draft& draft, int64_t rows) {
  constexpr int64_t kFewestToSplit = 20;
  constexpr int64_t kEvaluations = 5;
  if (!draft.is_given("data.eval") && rows >= kFewestToSplit) {
    // From 10% of a small file down to some hundred rows of a large one.
    const double one_in = std::pow(10, std::max(std::floor(std::log10(rows / 100.0)), 1.0));
    draft.choose("data.eval_fraction", 1 / one_in,
                 fmt::format("hold out {} rows to evaluate on", std::llround(rows / one_in)));
  }
  config::Config config = draft.resolve();
  if (!draft.is_given("train.steps")) {
    const int many = rows < 10'000 ? 2 : 1;
    const bool repeats = config.task == "sft" || config.task == "distill";
    const int passes = rows < 1000 ? 3 : many;
    draft.choose("train.epochs", repeats ? passes : 1, "passes over the data");
    config = draft.resolve();
  }
  const int64_t trained = rows - std::llround(rows * config.data.eval_fraction);
  const int64_t steps = config.train.steps.value_or(static_cast<int64_t>(
      std::ceil(config.train.epochs.value_or(1) * divide_up(trained, config.data.batch_size))));
  if ((config.data.eval_fraction > 0 || !config.data.eval.empty()) && steps >= 2 * kEvaluations)
    draft.choose("train.eval_every", divide_up(steps, kEvaluations), "steps between evaluations");
  return steps;
}

void choose_rate(Draft& draft) {
  draft.choose("optimizer.learning_rate", config::default_learning_rate(draft.resolve()),
               "the first thing to vary");
  if (!draft.is_given("schedule"))
    draft.choose("schedule.warmup_ratio", 0.05, "the rate rises, then falls along a cosine");
}

}  // namespace

std::string complete_draft(Draft& draft) {
  choose_model(draft);
  const std::optional<data::Row> row = first_row(draft.resolve().data);
  choose_task(draft, row);
  const std::optional<text::Tokenizer> loaded = data::load_tokenizer(draft.resolve());
  const text::Tokenizer* tokenizer = loaded ? &*loaded : nullptr;
  choose_chat(draft, row, tokenizer);
  const data::ModelLimits limits = limits_of(draft.resolve(), tokenizer);
  data::Dataset dataset = read_rows(draft, tokenizer, limits);
  choose_batch_size(draft, dataset.size());
  choose_length(draft, dataset.stats(), limits);
  if (const int64_t length = data::resolve_max_length(draft.resolve(), limits);
      length < dataset.stats().longest) {
    log::info("rows are limited to {} tokens, to fit in memory", length);
    dataset = read_rows(draft, tokenizer, limits);  // Tells what that cuts or drops.
  }
  const int64_t steps = choose_duration(draft, dataset.size());
  choose_rate(draft);

  if (const auto idle = train::find_idle_key(draft.resolve())) throw InputError("{}", *idle);
  const Fit fit(draft.resolve());
  for (const std::string& note : fit.notes) log::warn("{}", note);
  if (fit.offer) log::info("{}", *fit.offer);
  return fmt::format("{} steps or so, in about {} of the {} of memory", format_count(steps),
                     format_bytes(fit.needed), format_bytes(fit.limit));
}

}  // namespace hone::cli
