#pragma once

#include <future>
#include <map>
#include <thread>

#include "hone/base/random.h"
#include "hone/data/dataset.h"
#include "hone/data/settings.h"
#include "hone/hub/hub.h"

namespace hone::data {

// The rows of some files, epoch after epoch. Each epoch takes the files in a new order, a window of
// a few at a time, and shuffles the rows within each window. The next window is prepared meanwhile.
class ShardStream {
 public:
  struct Order {
    int64_t window_shards = 1;
    bool shuffle = true;
    Random random{0};

    // The indices of a window's shards. Windows count on through the epochs.
    std::vector<int64_t> shards_of(int64_t window, int64_t shards) const;
    int64_t windows_per_epoch(int64_t shards) const { return (shards - 1) / window_shards + 1; }
  };

  struct Limits {
    std::optional<int64_t> epochs;
    int64_t rows = 0;  // No more are likely to be asked for.
    int threads = 1;
    double outage_seconds = 0;
    int64_t cached_shards = 0;  // See trim_shard_cache().
    int64_t cached_bytes = 0;
  };

  // Where a window starts, which only the files before it could tell otherwise.
  struct Mark {
    int64_t row = 0;
    int64_t window = 0;
  };

  ShardStream(std::string name, std::vector<hub::DataFile> shards, Settings settings, Order order,
              Limits limits);

  // Nothing after the last epoch. While it waits for a window, a signal makes it throw Interrupted.
  std::optional<Example> row(int64_t index);
  // The window that row() last read, in the files' order.
  const Dataset& window() const { return rows_; }

  Mark mark_before(int64_t row) const;
  // Changes with the content of the window's files.
  std::string fingerprint_of(int64_t window) const;
  void start_at(Mark mark) { windows_ = {{mark.row, mark.window}}; }

 private:
  // False if the stream ends first.
  bool move_to(int64_t row);
  bool has_window(int64_t window) const;
  void prepare(int64_t window);
  Dataset take(int64_t window);
  Dataset load(int64_t window, const std::stop_token& stop);

  std::string name_;
  std::vector<hub::DataFile> shards_;
  Settings settings_;
  Order order_;
  Limits limits_;

  std::map<int64_t, int64_t> windows_ = {{0, 0}};  // By their first rows.
  Mark current_;
  Dataset rows_;
  bool has_named_columns_ = false;
  int64_t prepared_window_ = -1;
  std::shared_future<Dataset> prepared_;
  std::jthread preparing_;
};

}  // namespace hone::data
