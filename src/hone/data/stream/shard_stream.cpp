#include "hone/data/stream/shard_stream.h"

#include "hone/base/log.h"
#include "hone/base/signals.h"
#include "hone/base/stopwatch.h"
#include "hone/data/combine.h"
#include "hone/data/digest.h"
#include "hone/data/permutation.h"
#include "hone/data/source.h"
#include "hone/data/stream/shard_cache.h"
#include "hone/hub/retries.h"

namespace hone::data {
namespace {

Stored through_outage(const std::function<Stored()>& fetch, double seconds,
                      const std::stop_token& stop) {
  std::optional<Stopwatch> outage;
  int64_t warnings = 0;
  const auto on_failure = [&](const std::string& problem) {
    if (!outage) outage.emplace();
    if (outage->seconds() >= seconds)
      throw Error("{}, for longer than checkpoint.outage_minutes", problem);
    if (outage->seconds() < 10 + 60.0 * warnings) return;
    ++warnings;
    log::warn("{}; training goes on while it has rows, and then waits", problem);
  };
  const hub::BackgroundWork background({.stop = stop, .on_failure = on_failure, .on_progress = [&] {
                                          outage.reset();
                                          warnings = 0;
                                        }});
  while (true) {
    try {
      return fetch();
    } catch (const hub::Unreachable& failure) {
      if (!hub::sleep_unless_stopped(1, stop)) throw;
      on_failure(failure.what());
    }
  }
}

}  // namespace

std::vector<int64_t> ShardStream::Order::shards_of(int64_t window, int64_t shards) const {
  const Permutation shuffled(shards, random.fork("files").fork(window / windows_per_epoch(shards)));
  const int64_t first = window % windows_per_epoch(shards) * window_shards;
  std::vector<int64_t> chosen;
  for (int64_t i = first; i < std::min(first + window_shards, shards); ++i)
    chosen.push_back(shuffle ? shuffled(i) : i);
  return chosen;
}

ShardStream::ShardStream(std::string name, std::vector<hub::DataFile> shards, Settings settings,
                         Order order, Limits limits)
    : name_(std::move(name)),
      shards_(std::move(shards)),
      settings_(std::move(settings)),
      order_(order),
      limits_(limits) {}

std::optional<Example> ShardStream::row(int64_t index) {
  const bool is_here = index >= current_.row && index < current_.row + rows_.size();
  if (!is_here && !move_to(index)) return std::nullopt;
  const Permutation shuffled(rows_.size(), order_.random.fork("rows").fork(current_.window));
  return rows_.example(order_.shuffle ? shuffled(index - current_.row) : index - current_.row);
}

ShardStream::Mark ShardStream::mark_before(int64_t row) const {
  const auto after = windows_.upper_bound(row);
  require(after != windows_.begin(), "the stream began after row {}", row);
  return {std::prev(after)->first, std::prev(after)->second};
}

std::string ShardStream::fingerprint_of(int64_t window) const {
  Digest digest;
  for (const int64_t index : order_.shards_of(window, std::ssize(shards_)))
    digest.add(shards_[index].size, shards_[index].version);
  return digest.add(settings_.fingerprint()).hex();
}

bool ShardStream::has_window(int64_t window) const {
  return !limits_.epochs ||
         window / order_.windows_per_epoch(std::ssize(shards_)) < *limits_.epochs;
}

bool ShardStream::move_to(int64_t row) {
  Mark next = mark_before(row);
  while (next.row <= row) {
    if (next.row == 0 && next.window >= order_.windows_per_epoch(std::ssize(shards_)))
      throw InputError("{}: has no row with anything to score; check the files", name_);
    if (!has_window(next.window)) return false;
    rows_ = take(next.window);
    current_ = next;
    next = {next.row + rows_.size(), next.window + 1};
    windows_[next.row] = next.window;
  }
  if (has_window(next.window) && next.row < limits_.rows) prepare(next.window);
  return true;
}

void ShardStream::prepare(int64_t window) {
  if (std::exchange(prepared_window_, window) == window) return;
  preparing_ = {};
  std::packaged_task<Dataset(std::stop_token)> task(
      std::bind_front(&ShardStream::load, this, window));
  prepared_ = task.get_future().share();
  preparing_ = std::jthread(std::move(task));
}

Dataset ShardStream::take(int64_t window) {
  prepare(window);
  while (prepared_.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    if (StopSignals::received()) throw Interrupted("stopped while waiting for {}", name_);
  }
  return prepared_.get();
}

Dataset ShardStream::load(int64_t window, const std::stop_token& stop) {
  std::vector<Dataset> parts;
  for (const int64_t index : order_.shards_of(window, std::ssize(shards_))) {
    const hub::DataFile& shard = shards_[index];
    const Stored stored =
        through_outage([&] { return shard_rows(shard, settings_, limits_.threads, stop); },
                       limits_.outage_seconds, stop);
    trim_shard_cache(limits_.cached_shards, limits_.cached_bytes);
    const std::vector<fs::path> label = {shard.label};
    if (!std::exchange(has_named_columns_, true)) report_columns(label, stored.columns, settings_);
    report_losses(label, stored, settings_);
    if (const int64_t dropped = stored.dataset.stats().dropped;
        dropped > 0 && stored.dataset.size() == 0)
      log::warn("{}: dropped all {} rows, as too long or with nothing to score", shard.label,
                dropped);
    parts.push_back(stored.dataset);
  }
  return concatenate(std::move(parts));
}

}  // namespace hone::data
