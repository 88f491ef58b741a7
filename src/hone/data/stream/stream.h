#pragma once

#include <nlohmann/json.hpp>

#include <deque>

#include "hone/data/stream/shard_stream.h"

namespace hone::data {

// Whether data.train is streamed. An InputError if data.stream asks for that and another key
// forbids it.
bool is_streamed(const config::Config& config);
// Whether a run's data, by its fingerprint, was.
bool was_streamed(const std::string& fingerprint);

// A file that the stream begins with.
hub::DataFile first_shard(const config::Config& config);

// Which examples each step trains on, where data.train is streamed. That is a function of seed and
// step, as a Sampler's is. A saved position only spares a resume the files before it.
class Stream {
 public:
  Stream(const config::Config& config, Settings settings, int threads);

  std::string fingerprint() const { return fingerprint_; }
  int64_t longest_row() const { return longest_row_; }

  // Empty after the last epoch that train.max_epochs allows.
  const std::vector<Example>& examples(int64_t step);
  // Those of the first window of each source.
  Dataset first_rows();

  Json position_after(int64_t step) const;
  void go_to(const Json& position);

 private:
  // Of each source, among the first `rows` of the mixture.
  std::vector<int64_t> rows_by_source(int64_t rows) const;
  int64_t first_row_of(int64_t step) const {
    return origin_row_ + (step - origin_step_) * batch_size_;
  }

  int64_t batch_size_;
  bool drop_last_;
  int64_t longest_row_ = 0;
  std::deque<ShardStream> sources_;
  std::vector<int64_t> shares_;
  std::string fingerprint_;
  std::string layout_;  // Stays when only a file's content changes.

  int64_t origin_step_ = 1;
  int64_t origin_row_ = 0;
  int64_t last_step_ = 0;
  std::vector<Example> last_examples_;
};

}  // namespace hone::data
