#include "hone/data/splits.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/data/combine.h"
#include "hone/data/paths.h"
#include "hone/data/source.h"
#include "hone/data/streams.h"

namespace hone::data {
namespace {

constexpr int64_t kLongestAutoLength = 2048;
constexpr int64_t kSyntheticEpochRows = 1024;
constexpr int64_t kSyntheticEvalRows = 16;

bool is_synthetic(const std::string& source) { return source == config::Data::kSynthetic; }

RowKind kind_for(const std::string& task) {
  if (task == "dpo") return RowKind::kPairs;
  return task == "grpo" ? RowKind::kPrompts : RowKind::kExamples;
}

Settings make_settings(const config::Config& config, const text::Tokenizer* tokenizer,
                       ModelLimits limits) {
  const config::Data& data = config.data;
  if (data.chat && (tokenizer == nullptr || !tokenizer->has_chat_template())) {
    throw InputError(
        "data.chat: the tokenizer has no chat template; remove the key, set "
        "tokenizer.chat_template, or use an instruction-tuned model");
  }
  if ((data.columns.chosen || data.columns.rejected) && config.task != "dpo") {
    throw InputError(
        "data.columns: `chosen` and `rejected` are read only by `task: dpo`; remove them");
  }
  return {.columns = data.columns,
          .chat = data.chat,
          .pack = data.pack.value_or(config.task == "pretrain"),
          .isolate_documents = data.isolate_documents,
          .max_length = resolve_max_length(config, limits),
          .vocab_size =
              std::min(limits.vocab_size > 0 ? limits.vocab_size : kMaxVocabSize, kMaxVocabSize),
          .tokenizer = tokenizer,
          .add_eos = config.tokenizer.add_eos.value_or(true),
          .kind = kind_for(config.task),
          .system = data.system,
          .derive = data.derive,
          .tokenize_apart = data.tokenize_apart,
          .overlong = data.overlong,
          .score_last = data.score_last};
}

// A set's files. Finding them all first saves hearing of a wrong path after hours of tokenising.
std::set<fs::path> files_of(const std::vector<std::string>& sources) {
  std::set<fs::path> files;
  for (const std::string& source : sources) {
    if (is_synthetic(source)) continue;
    for (const fs::path& file : find_files(source)) files.insert(fs::weakly_canonical(file));
  }
  return files;
}

void check_sources(const config::Data& data, bool with_train) {
  std::vector<std::string> train;
  if (with_train) {
    std::ranges::transform(data.train, std::back_inserter(train), &config::Source::path);
    if (train.empty()) throw InputError("data.train: missing; give a file, or `synthetic`");
  }
  if (std::ranges::any_of(train, is_synthetic) && (train.size() > 1 || data.eval_fraction > 0)) {
    throw InputError("data.train: `synthetic` {}",
                     train.size() > 1 ? "cannot be mixed; give it alone"
                                      : "has no fraction to hold out; set data.eval to synthetic");
  }
  const std::set<fs::path> trained_on = files_of(train);
  for (const auto& [name, sources] : data.eval) {
    if (sources.empty()) throw InputError("data.eval.{}: the list is empty; give a file", name);
    for (const fs::path& file : files_of(sources)) {
      if (!trained_on.contains(file)) continue;
      log::warn("{} is in both data.train and data.eval, so its loss is not held out",
                file.string());
      break;
    }
  }
}

class Loader {
 public:
  Loader(const config::Config& config, const text::Tokenizer* tokenizer, ModelLimits limits,
         int threads)
      : config_(config), settings_(make_settings(config, tokenizer, limits)), threads_(threads) {}

  Splits load(bool with_train) const {
    check_sources(config_.data, with_train);
    HoldOut train = with_train ? training_data() : HoldOut{};
    Splits splits{.train = std::move(train.kept)};
    for (const auto& [name, sources] : config_.data.eval) {
      std::vector<Dataset> parts;
      parts.reserve(sources.size());
      for (const std::string& source : sources) {
        parts.push_back(is_synthetic(source) ? synthetic(kSyntheticEvalRows, "eval")
                                             : load_source(source, settings_, threads_));
      }
      splits.eval.push_back({name, concatenate(std::move(parts))});
    }
    if (train.held.size() > 0) splits.eval.push_back({held_out_name(), std::move(train.held)});
    for (NamedDataset& set : splits.eval)
      set.dataset = first_rows(set.dataset, config_.data.max_eval_rows.value_or(kEndlessRows));
    splits.train = first_rows(splits.train, config_.data.max_rows.value_or(kEndlessRows));
    return splits;
  }

 private:
  HoldOut training_data() const {
    const std::vector<config::Source>& sources = config_.data.train;
    if (is_synthetic(sources.front().path)) {
      return {synthetic(config_.train.steps ? kEndlessRows : kSyntheticEpochRows, "train")};
    }
    std::vector<Dataset> parts;
    std::vector<double> weights;
    for (const config::Source& source : sources) {
      parts.push_back(load_source(source.path, settings_, threads_));
      weights.push_back(source.weight.value_or(1));
    }
    const auto is_weighted = [](const config::Source& source) { return source.weight.has_value(); };
    if (std::ranges::none_of(sources, is_weighted)) return split(concatenate(std::move(parts)));
    // Rows are held out before any is repeated, or their copies would be trained on.
    std::vector<Dataset> held;
    for (Dataset& part : parts) {
      HoldOut sides = split(part);
      part = std::move(sides.kept);
      held.push_back(std::move(sides.held));
    }
    return {mix(parts, weights), concatenate(std::move(held))};
  }

  HoldOut split(const Dataset& dataset) const {
    const double fraction = config_.data.eval_fraction;
    if (fraction == 0) return {dataset};
    const int64_t count = std::max<int64_t>(1, std::llround(fraction * dataset.size()));
    if (count >= dataset.size()) {
      throw InputError(
          "data.eval_fraction: holding out {} of {} rows leaves none to train on; lower it, or "
          "add rows",
          count, dataset.size());
    }
    return hold_out(dataset, count, Random(config_.seed).fork("hold out"));
  }

  Dataset synthetic(int64_t rows, std::string_view purpose) const {
    if (settings_.kind == RowKind::kPrompts)
      return synthetic_prompts(settings_, Random(config_.seed).fork(purpose));
    if (settings_.kind != RowKind::kExamples) {
      throw InputError("data: `synthetic` has no pairs, which task {} needs; give a file",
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

int64_t resolve_max_length(const config::Config& config, ModelLimits limits) {
  const bool limited = limits.max_positions > 0;
  if (!config.data.max_length) {
    return limited ? std::clamp<int64_t>(limits.max_positions, 2, kLongestAutoLength)
                   : kLongestAutoLength;
  }
  const int64_t length = *config.data.max_length;
  if (limited && length > limits.max_positions) {
    throw InputError("data.max_length: {} is more than the model's {} positions; use at most that",
                     length, limits.max_positions);
  }
  return length;
}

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
  return Loader(config, tokenizer, limits, threads).load(true);
}

Splits load_splits(const config::Config& config, const text::Tokenizer* tokenizer,
                   ModelLimits limits, int threads) {
  Splits splits = read_splits(config, tokenizer, limits, threads);
  log::info("train: {}", summarize(splits.train.stats()));
  log_counts(splits.eval);
  return splits;
}

std::vector<NamedDataset> load_eval_sets(const config::Config& config,
                                         const text::Tokenizer* tokenizer, ModelLimits limits,
                                         int threads) {
  Splits splits = Loader(config, tokenizer, limits, threads).load(config.data.eval_fraction > 0);
  log_counts(splits.eval);
  return std::move(splits.eval);
}

}  // namespace hone::data
