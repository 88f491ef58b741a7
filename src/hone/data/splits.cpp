#include "hone/data/splits.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/data/combine.h"
#include "hone/data/direct_rows.h"
#include "hone/data/paths.h"
#include "hone/data/source.h"
#include "hone/data/stream/stream.h"

namespace hone::data {
namespace {

constexpr int64_t kSyntheticEpochRows = 1024;
constexpr int64_t kSyntheticEvalRows = 16;

bool is_synthetic(const std::string& source) { return source == config::Data::kSynthetic; }

// Finding all files first saves hearing of a wrong path after hours of tokenising.
Files files_of(const std::string& source, Purpose purpose) {
  if (is_synthetic(source)) return {source};
  return {source, find_files(source, purpose)};
}

// A folder is split as `datasets` splits it, which takes `testset.csv` for training data.
void warn_of_test_files(const Files& source) {
  const auto is_for_tests = [](const fs::path& file) {
    const std::string name = lowercase(file.filename().string());
    return name.starts_with("test") || name.starts_with("val") || name.starts_with("eval");
  };
  const auto found = std::ranges::find_if(source.paths, is_for_tests);
  if (found == source.paths.end() || std::ranges::all_of(source.paths, is_for_tests)) return;
  log::warn("{} is trained on; to hold it out, name it in data.eval", found->string());
}

void warn_of_missing_shards(const Files& source) {
  if (source.paths.empty()) return;
  const std::string name = source.paths[0].filename();
  const size_t at = name.rfind("-of-");
  const int64_t all =
      at == std::string::npos ? 0 : std::strtoll(name.c_str() + at + 4, nullptr, 10);
  if (std::ssize(source.paths) > 1 && std::ssize(source.paths) < all)
    log::warn("{} has {} of the {} shards that their names count", source.name, source.paths.size(),
              all);
}

std::vector<Files> training_files(const config::Data& data) {
  if (data.train.empty()) throw InputError("data.train: missing; give a file, or `synthetic`");
  const bool is_mixed = data.train.size() > 1;
  std::vector<Files> sources;
  std::set<fs::path> seen;
  for (const config::Source& source : data.train) {
    if (is_synthetic(source.path) && (is_mixed || data.eval_fraction > 0)) {
      throw InputError("data.train: `synthetic` {}",
                       is_mixed ? "cannot be mixed; give it alone"
                                : "has no fraction to hold out; set data.eval to synthetic");
    }
    sources.push_back(files_of(source.path, Purpose::kTraining));
    if (data.eval_fraction == 0 || data.hold_out == config::HoldOut::kRows) continue;
    for (const fs::path& file : sources.back().paths) {
      if (seen.insert(fs::weakly_canonical(file)).second) continue;
      throw InputError(
          "data.train: {} is in it twice, so the rows held out of one copy would be trained on in "
          "the other; list it once, with a `weight`",
          file.string());
    }
  }
  return sources;
}

// A folder or a glob gives up the files that are evaluated on. A source that has no others was
// named for both on purpose.
void leave_out(Files& source, const std::set<fs::path>& evaluated, config::HoldOut hold_out) {
  std::vector<fs::path> kept;
  std::vector<fs::path> shared;
  for (const fs::path& file : source.paths)
    (evaluated.contains(fs::weakly_canonical(file)) ? shared : kept).push_back(file);
  if (shared.empty()) return;
  if (kept.empty() || hold_out == config::HoldOut::kRows) {
    log::warn("{} is in both data.train and data.eval, so its loss is not held out",
              shared.front().string());
    return;
  }
  for (const fs::path& file : shared)
    log::info("{} is in data.eval, so it is not trained on", file.string());
  source.paths = std::move(kept);
}

class Loader {
 public:
  Loader(const config::Config& config, const text::Tokenizer* tokenizer, ModelLimits limits,
         int threads, bool keeps_rows = false)
      : config_(config), settings_(make_settings(config, tokenizer, limits)), threads_(threads) {
    settings_.keeps_rows = keeps_rows;
  }

  Splits load_all() const {
    if (!is_streamed(config_)) return load(true);
    if (std::ranges::any_of(config_.data.train,
                            [](const config::Source& it) { return it.take.has_value(); }))
      throw InputError(
          "data.train: a stream has no `take`; name fewer files, or set data.stream: false");
    auto stream = std::make_shared<Stream>(config_, settings_, threads_);
    return {.stream = std::move(stream), .eval = load(false).eval};
  }

  Splits load(bool with_train) const {
    std::vector<Files> trained = with_train ? training_files(config_.data) : std::vector<Files>();
    config::Named<std::vector<Files>> sets;
    std::set<fs::path> evaluated;
    for (const auto& [name, sources] : config_.data.eval) {
      if (sources.empty()) throw InputError("data.eval.{}: the list is empty; give a file", name);
      std::vector<Files>& set = sets.emplace_back(name, std::vector<Files>()).second;
      for (const std::string& source : sources) {
        for (const fs::path& file : set.emplace_back(files_of(source, Purpose::kEvaluation)).paths)
          evaluated.insert(fs::weakly_canonical(file));
      }
    }
    for (Files& source : trained) {
      leave_out(source, evaluated, config_.data.hold_out);
      warn_of_test_files(source);
      warn_of_missing_shards(source);
    }

    HoldOut train = with_train ? training_data(trained) : HoldOut{};
    Splits splits{.train = std::move(train.kept)};
    for (const auto& [name, sources] : sets)
      splits.eval.push_back({name, evaluation_data(sources)});
    if (train.held.size() > 0) splits.eval.push_back({held_out_name(), std::move(train.held)});
    for (NamedDataset& set : splits.eval)
      set.dataset = first_rows(set.dataset, config_.data.max_eval_rows.value_or(kEndlessRows));
    splits.train = first_rows(splits.train, config_.data.max_rows.value_or(kEndlessRows));
    return splits;
  }

 private:
  Dataset evaluation_data(const std::vector<Files>& sources) const {
    std::vector<Dataset> parts;
    parts.reserve(sources.size());
    for (const Files& source : sources) {
      parts.push_back(is_synthetic(source.name) ? synthetic(kSyntheticEvalRows, "eval")
                                                : load_source(source, settings_, threads_));
    }
    return concatenate(std::move(parts));
  }

  HoldOut training_data(const std::vector<Files>& sources) const {
    if (is_synthetic(sources.front().name)) {
      return {synthetic(config_.train.steps ? kEndlessRows : kSyntheticEpochRows, "train")};
    }
    const config::Data& data = config_.data;
    const bool by_documents =
        data.eval_fraction > 0 && data.hold_out == config::HoldOut::kDocuments;
    std::vector<Dataset> parts;
    std::vector<Dataset> held;
    for (const Files& source : sources) {
      const Settings settings = settings_.of(data.train[parts.size()]);
      HoldOut sides =
          by_documents ? load_holding_out(source, settings, threads_, data.eval_fraction, choice())
                       : HoldOut{load_source(source, settings, threads_)};
      if (const std::optional<double>& take = data.train[parts.size()].take) {
        const double share = *take < 1 ? *take : *take / (sides.kept.size() + sides.held.size());
        for (Dataset* side : {&sides.kept, &sides.held})
          *side = first_rows(*side, std::max<int64_t>(std::llround(share * side->size()), 1));
      }
      parts.push_back(std::move(sides.kept));
      held.push_back(std::move(sides.held));
    }
    const bool is_weighted = std::ranges::any_of(
        data.train, [](const config::Source& source) { return source.weight.has_value(); });
    if (!is_weighted && std::ranges::none_of(held, &Dataset::size))
      return split(concatenate(std::move(parts)));
    // Rows are held out before any is repeated, or their copies would be trained on.
    std::vector<double> weights;
    for (size_t i = 0; i < parts.size(); ++i) {
      weights.push_back(data.train[i].weight.value_or(1));
      if (held[i].size() > 0) continue;
      HoldOut sides = split(parts[i]);
      parts[i] = std::move(sides.kept);
      held[i] = std::move(sides.held);
    }
    return {is_weighted ? mix(parts, weights) : concatenate(parts), concatenate(std::move(held))};
  }

  Random choice() const { return Random(config_.seed).fork("hold out"); }

  HoldOut split(const Dataset& dataset) const {
    const double fraction = config_.data.eval_fraction;
    if (fraction == 0) return {dataset};
    return hold_out(dataset, count_held_out(dataset.size(), fraction), choice());
  }

  Dataset synthetic(int64_t rows, std::string_view purpose) const {
    if (settings_.kind == RowKind::kPrompts)
      return synthetic_prompts(settings_, Random(config_.seed).fork(purpose));
    if (settings_.kind != RowKind::kExamples) {
      throw InputError("data: `synthetic` has no pairs or labels, which task {} needs; give a file",
                       config_.task);
    }
    int64_t vocab_size = settings_.vocab_size;
    if (vocab_size == kMaxVocabSize) {
      if (settings_.tokenizer == nullptr) {
        throw InputError("model.architecture.vocab_size: missing; `synthetic` data needs it");
      }
      vocab_size = settings_.tokenizer->vocab_size();
    }
    const std::optional<int64_t>& only = config_.data.synthetic_id;
    if (only >= vocab_size) {
      throw InputError("data.synthetic_id: the model has only {} tokens; use a lower id",
                       vocab_size);
    }
    return synthetic_rows(rows, settings_.max_length + (settings_.score_last ? 1 : 0),
                          only ? 1 : vocab_size,
                          Random(config_.seed).fork("synthetic").fork(purpose), only.value_or(0));
  }

  std::string held_out_name() const {
    if (config_.data.eval.empty()) return config::Data::kUnnamedSet;
    for (const auto& [name, sources] : config_.data.eval) {
      if (name == "held_out") {
        throw InputError("data.eval.held_out: data.eval_fraction takes that name; choose another");
      }
    }
    return "held_out";
  }

  const config::Config& config_;
  Settings settings_;
  int threads_;
};

void log_counts(std::span<const NamedDataset> sets) {
  for (const auto& [name, dataset] : sets) log::info("{}: {}", name, summarize(dataset.stats()));
}

}  // namespace

std::string summarize(const Stats& stats) {
  if (stats.rows == kEndlessRows) {
    return fmt::format("endless rows of {} tokens", format_count(stats.longest));
  }
  std::string summary = fmt::format("{} row{}, {} tokens, {} scored", format_count(stats.rows),
                                    stats.rows == 1 ? "" : "s", format_count(stats.tokens),
                                    format_count(stats.scored));
  if (stats.cut > 0) summary += fmt::format(", {} cut", format_count(stats.cut));
  if (stats.dropped > 0) summary += fmt::format(", {} dropped", format_count(stats.dropped));
  return summary;
}

Splits read_splits(const config::Config& config, const text::Tokenizer* tokenizer,
                   ModelLimits limits, int threads) {
  Splits splits = Loader(config, tokenizer, limits, threads).load_all();
  if (splits.stream) {
    splits.train = std::exchange(splits.stream, nullptr)->first_rows();
    log::info("the rows and counts of `train` are those of the stream's first files");
  }
  return splits;
}

Splits load_splits(const config::Config& config, const text::Tokenizer* tokenizer,
                   ModelLimits limits, int threads) {
  Splits splits = Loader(config, tokenizer, limits, threads).load_all();
  if (!splits.stream) log::info("train: {}", summarize(splits.train.stats()));
  log_counts(splits.eval);
  return splits;
}

Splits load_eval_sets(const config::Config& config, const text::Tokenizer* tokenizer,
                      ModelLimits limits, int threads) {
  Splits splits = Loader(config, tokenizer, limits, threads).load(config.data.eval_fraction > 0);
  log_counts(splits.eval);
  return splits;
}

std::vector<NamedDataset> load_eval_rows(const config::Config& config,
                                         const text::Tokenizer* tokenizer, ModelLimits limits,
                                         int threads) {
  const log::Quiet quiet;  // The task has told of the same rows.
  return Loader(config, tokenizer, limits, threads, /*keeps_rows=*/true)
      .load(config.data.eval_fraction > 0)
      .eval;
}

}  // namespace hone::data
