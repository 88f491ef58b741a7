#include "hone/data/dataset.h"

#include <algorithm>
#include <utility>

#include "hone/base/error.h"
#include "hone/data/digest.h"

namespace hone::data {
namespace {

class RowsInMemory : public Rows {
 public:
  explicit RowsInMemory(std::vector<Example> examples) : examples_(std::move(examples)) {}

  int64_t size() const override { return std::ssize(examples_); }
  Example example(int64_t index) const override { return examples_[index]; }

 private:
  std::vector<Example> examples_;
};

}  // namespace

Stats Stats::of_row(int64_t tokens, int64_t scored, bool cut) {
  return {.rows = 1,
          .tokens = tokens,
          .scored = scored,
          .shortest = tokens,
          .longest = tokens,
          .cut = cut ? 1 : 0};
}

void Stats::add(const Stats& other, int64_t times) {
  if (other.rows > 0 && times > 0) {
    shortest = rows == 0 ? other.shortest : std::min(shortest, other.shortest);
    longest = std::max(longest, other.longest);
  }
  rows += other.rows * times;
  tokens += other.tokens * times;
  scored += other.scored * times;
  cut += other.cut * times;
  dropped += other.dropped * times;
}

Stats Rows::measure(int64_t index) const {
  const Example row = example(index);
  return Stats::of_row(row.size(), row.scored_count());
}

Dataset::Dataset(std::vector<Example> examples) {
  Digest digest;
  for (const Example& row : examples) {
    require(row.labels.size() == row.tokens.size(), "an example has {} tokens but {} labels",
            row.tokens.size(), row.labels.size());
    stats_.add(Stats::of_row(row.size(), row.scored_count()));
    digest.add(bytes_of(row.tokens), bytes_of(row.labels), bytes_of(row.borders));
  }
  fingerprint_ = digest.hex();
  rows_ = std::make_shared<RowsInMemory>(std::move(examples));
}

Dataset::Dataset(std::shared_ptr<const Rows> rows, const Stats& stats, std::string fingerprint)
    : rows_(std::move(rows)), stats_(stats), fingerprint_(std::move(fingerprint)) {
  require(rows_->size() == stats_.rows, "a dataset has {} rows but counts {}", rows_->size(),
          stats_.rows);
}

Example Dataset::example(int64_t index) const {
  require(index >= 0 && index < size(), "no row {} in a dataset of {}", index, size());
  return rows_->example(index);
}

}  // namespace hone::data
