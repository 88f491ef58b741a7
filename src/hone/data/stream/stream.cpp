#include "hone/data/stream/stream.h"

#include <cmath>
#include <numeric>
#include <set>

#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/data/combine.h"
#include "hone/data/digest.h"
#include "hone/data/paths.h"
#include "hone/hub/source.h"

namespace hone::data {
namespace {

constexpr std::string_view kStreamPrefix = "stream-";
constexpr int64_t kMostBytesUnstreamed = int64_t{8} << 30;

bool has_weights(const config::Data& data) {
  return std::ranges::any_of(
      data.train, [](const config::Source& source) { return source.weight.has_value(); });
}

// What the user must do so that the data can be streamed; null if nothing.
const char* obstacle_to_streaming(const config::Config& config) {
  const config::Data& data = config.data;
  const std::optional<double>& epochs = config.train.max_epochs;
  if (!config.learns_tokens()) return "choose the task pretrain, sft or distill";
  if (std::ranges::count(data.train, config::Data::kSynthetic, &config::Source::path) > 0)
    return "name files in data.train";
  if (std::ranges::any_of(data.train, &config::Source::has_own_columns))
    return "name the columns of all sources together, in data.columns";
  if (!config.train.steps) return "set train.steps, since the length of an epoch is not known";
  if (!data.max_length && !data.pack.value_or(config.task == "pretrain"))
    return "set data.max_length, since the longest row is not known";
  if (data.eval_fraction > 0) return "name files in data.eval in place of data.eval_fraction";
  if (data.max_rows || data.reuse_batch) return "remove data.max_rows and data.reuse_batch";
  if (config.tokenizer.source == config::Tokenizer::kCharacters)
    return "choose another tokenizer than `characters`";
  if (epochs && has_weights(data)) return "remove train.max_epochs, or the sources' weights";
  if (epochs && *epochs != std::floor(*epochs)) return "make train.max_epochs a whole number";
  return nullptr;
}

struct ListedSource {
  std::string name;
  std::vector<hub::DataFile> shards;
  double weight = 1;
  std::vector<std::string> left_out;  // The names of files that are evaluated on.
};

// Without the files that are evaluated on. Sources without weights are one.
std::vector<ListedSource> list_sources(const config::Data& data) {
  std::set<std::pair<int64_t, std::string>> evaluated;
  for (const auto& [name, sources] : data.eval) {
    for (const std::string& source : sources) {
      if (source == config::Data::kSynthetic) continue;
      for (const hub::DataFile& file : list_files(source, Purpose::kEvaluation))
        evaluated.emplace(file.size, file.version);
    }
  }
  std::vector<ListedSource> listed;
  for (const config::Source& source : data.train) {
    std::vector<hub::DataFile> shards = list_files(source.path);
    if (listed.empty() || has_weights(data))
      listed.push_back({source.path, {}, source.weight.value_or(1)});
    std::erase_if(shards, [&](const hub::DataFile& file) {
      const bool is_evaluated = evaluated.contains({file.size, file.version});
      if (is_evaluated) listed.back().left_out.push_back(file.name);
      return is_evaluated;
    });
    if (shards.empty())
      throw InputError("{}: all of it is in data.eval too; name other files there", source.path);
    if (!listed.back().shards.empty()) listed.back().name += " and " + source.path;
    std::ranges::move(shards, std::back_inserter(listed.back().shards));
  }
  return listed;
}

ShardStream::Order order_of(const config::Config& config, size_t source) {
  return {config.data.stream_shards, config.data.shuffle,
          Random(config.data.seed.value_or(config.seed)).fork("stream").fork(source)};
}

}  // namespace

bool is_streamed(const config::Config& config) {
  if (config.data.stream == false || config.data.train.empty()) return false;
  const char* obstacle = obstacle_to_streaming(config);
  if (config.data.stream == true) {
    if (obstacle != nullptr) throw InputError("data.stream: to stream the data, {}", obstacle);
    return true;
  }
  int64_t bytes = 0;
  for (const config::Source& source : config.data.train) {
    if (!hub::is_address(source.path)) continue;
    for (const hub::DataFile& file : list_files(source.path)) bytes += file.size;
  }
  if (bytes <= kMostBytesUnstreamed || obstacle == nullptr) return bytes > kMostBytesUnstreamed;
  static std::once_flag is_told;
  std::call_once(is_told, [&] {
    log::warn("data.train: all {} are fetched before the first step; to stream them, {}",
              format_bytes(bytes), obstacle);
  });
  return false;
}

bool was_streamed(const std::string& fingerprint) { return fingerprint.starts_with(kStreamPrefix); }

hub::DataFile first_shard(const config::Config& config) {
  const std::vector<hub::DataFile> shards = list_sources(config.data).at(0).shards;
  return shards[order_of(config, 0).shards_of(0, std::ssize(shards))[0]];
}

Stream::Stream(const config::Config& config, Settings settings, int threads)
    : batch_size_(config.data.batch_size), drop_last_(config.data.drop_last) {
  const config::Data& data = config.data;
  settings.max_positions.reset();  // No row may be longer than the plan allows for.
  longest_row_ = settings.max_length + (settings.score_last ? 1 : 0);
  std::vector<ListedSource> listed = list_sources(data);
  const double all_rows = static_cast<double>(config.train.steps.value()) * batch_size_;
  ShardStream::Limits limits{.rows = static_cast<int64_t>(std::min(all_rows, 0x1p62)),
                             .threads = threads,
                             .outage_seconds = 60 * config.checkpoint.outage_minutes,
                             .cached_shards = 2 * data.stream_shards * std::ssize(listed),
                             .cached_bytes = static_cast<int64_t>(data.stream_gib * 0x1p30)};
  if (config.train.max_epochs) limits.epochs = std::llround(*config.train.max_epochs);
  double all_weights = 0;
  for (const ListedSource& source : listed) all_weights += source.weight;
  Digest content;
  Digest layout;
  content.add(settings.fingerprint());
  layout.add(data.stream_shards, data.shuffle, order_of(config, 0).random.bits(0));
  for (ListedSource& source : listed) {
    shares_.push_back(std::max<int64_t>(std::llround(source.weight / all_weights * 0x1p40), 1));
    layout.add(shares_.back(), source.shards.size());
    int64_t bytes = 0;
    for (const hub::DataFile& shard : source.shards) {
      layout.add(fs::path(shard.name).filename().string());
      content.add(shard.size, shard.version);
      bytes += shard.size;
    }
    for (const std::string& name : source.left_out)
      log::info("{} is in data.eval, so it is not trained on", name);
    log::info("train: streaming {} files ({}) of {}, {} at a time",
              format_count(std::ssize(source.shards)), format_bytes(bytes), source.name,
              std::min(data.stream_shards, std::ssize(source.shards)));
    sources_.emplace_back(source.name, std::move(source.shards), settings,
                          order_of(config, sources_.size()), limits);
  }
  fingerprint_ = std::string(kStreamPrefix) + content.hex();
  layout_ = layout.hex();
}

// Each source takes its share of the places that those before it left, evenly spaced.
std::vector<int64_t> Stream::rows_by_source(int64_t rows) const {
  int64_t places = std::reduce(shares_.begin(), shares_.end());
  std::vector<int64_t> counts;
  for (const int64_t share : shares_) {
    rows -= counts.emplace_back(static_cast<__int128_t>(rows) * share / places);
    places -= share;
  }
  return counts;
}

const std::vector<Example>& Stream::examples(int64_t step) {
  if (step == last_step_) return last_examples_;
  std::vector<Example> chosen;
  for (int64_t row = first_row_of(step); row < first_row_of(step + 1); ++row) {
    const std::vector<int64_t> before = rows_by_source(row);
    const size_t source =
        std::ranges::mismatch(before, rows_by_source(row + 1)).in1 - before.begin();
    std::optional<Example> example = sources_[source].row(before[source]);
    if (!example) break;
    chosen.push_back(*std::move(example));
  }
  if (drop_last_ && step > 1 && std::ssize(chosen) < batch_size_) chosen.clear();
  last_step_ = step;
  return last_examples_ = std::move(chosen);
}

Dataset Stream::first_rows() {
  std::vector<Dataset> parts;
  for (ShardStream& source : sources_) {
    source.row(0);
    parts.push_back(source.window());
  }
  return concatenate(std::move(parts));
}

Json Stream::position_after(int64_t step) const {
  const int64_t row = first_row_of(step + 1);
  Json position = {{"step", step + 1}, {"row", row}, {"layout", layout_}};
  for (size_t i = 0; const int64_t count : rows_by_source(row)) {
    const ShardStream::Mark mark = sources_[i].mark_before(count);
    position["windows"].push_back({{"row", mark.row},
                                   {"number", mark.window},
                                   {"content", sources_[i++].fingerprint_of(mark.window)}});
  }
  return position;
}

void Stream::go_to(const Json& position) {
  origin_step_ = position.at("step");
  if (position.at("layout") != layout_) {
    log::info("data.train has other files or another order now, so it is read from its start");
    return;
  }
  origin_row_ = position.at("row");
  for (size_t i = 0; i < sources_.size(); ++i) {
    const Json& mark = position.at("windows").at(i);
    ShardStream::Mark start{mark.at("row"), mark.at("number")};
    const int64_t next = rows_by_source(origin_row_)[i];
    if (next > start.row && mark.at("content") != sources_[i].fingerprint_of(start.window)) {
      log::info("the files that were being read have changed, so they are read from their start");
      start.row = next;
    }
    sources_[i].start_at(start);
  }
}

}  // namespace hone::data
