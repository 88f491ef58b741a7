#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "hone/data/example.h"

namespace hone::data {

struct Stats {
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t scored = 0;
  int64_t shortest = 0;  // Tokens in a row.
  int64_t longest = 0;
  int64_t cut = 0;      // Rows that lost their end at max_length.
  int64_t dropped = 0;  // Rows with nothing to score; no other figure includes them.

  static Stats of_row(int64_t tokens, int64_t scored, bool cut = false);
  void add(const Stats& other, int64_t times = 1);
  bool operator==(const Stats&) const = default;
};

// Where a dataset's examples come from. Any thread may call any method.
class Rows {
 public:
  Rows() = default;
  Rows(const Rows&) = delete;
  Rows& operator=(const Rows&) = delete;
  virtual ~Rows() = default;

  virtual int64_t size() const = 0;
  virtual Example example(int64_t index) const = 0;

  // The figures of one row; an override can give them without building it.
  virtual Stats measure(int64_t index) const;
};

// Examples by index. A copy shares the rows.
class Dataset {
 public:
  Dataset() : Dataset(std::vector<Example>{}) {}
  explicit Dataset(std::vector<Example> examples);
  Dataset(std::shared_ptr<const Rows> rows, const Stats& stats, std::string fingerprint);

  int64_t size() const { return stats_.rows; }
  Example example(int64_t index) const;
  Stats measure(int64_t index) const { return rows_->measure(index); }
  const Stats& stats() const { return stats_; }

  // Changes with the content, the tokenizer and the settings, but not with a file's path.
  std::string fingerprint() const { return fingerprint_; }
  Dataset with_fingerprint(std::string fingerprint) const {
    return {rows_, stats_, std::move(fingerprint)};
  }

 private:
  std::shared_ptr<const Rows> rows_;
  Stats stats_;
  std::string fingerprint_;
};

}  // namespace hone::data
