#include "hone/data/direct_rows.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "hone/base/error.h"
#include "hone/data/digest.h"
#include "hone/data/readers/reader.h"

namespace hone::data {
namespace {

class SyntheticRows : public Rows {
 public:
  SyntheticRows(int64_t rows, int64_t length, int64_t vocab_size, Random random, int64_t first_id)
      : rows_(rows),
        length_(length),
        vocab_size_(vocab_size),
        random_(random),
        first_id_(first_id) {}

  int64_t size() const override { return rows_; }

  Example example(int64_t index) const override {
    const Random row = random_.fork(index);
    std::vector<int32_t> tokens(length_);
    for (int64_t i = 0; i < length_; ++i)
      tokens[i] = static_cast<int32_t>(first_id_ + row.bits(i) % vocab_size_);
    return fully_scored(tokens);
  }

  Stats measure(int64_t /*index*/) const override { return Stats::of_row(length_, length_ - 1); }

 private:
  int64_t rows_;
  int64_t length_;
  uint64_t vocab_size_;
  Random random_;
  int64_t first_id_;
};

class FlatRows : public Rows {
 public:
  FlatRows(std::unique_ptr<TokenFile> file, const Settings& settings, std::optional<int32_t> eos)
      : file_(std::move(file)),
        length_(settings.max_length),
        overlap_(settings.score_last ? 1 : 0),
        eos_(eos) {}

  const TokenFile& file() const { return *file_; }

  int64_t size() const override {
    if (file_->size() < 2) return 0;
    const int64_t whole_rows = (file_->size() - 1) / length_;
    return overlap_ > 0 ? std::max<int64_t>(whole_rows, 1) : whole_rows + 1;
  }

  bool leaves_tokens() const { return size() * length_ + overlap_ < file_->size(); }

  // A last token that would be alone in its row takes the one before it, to be scored.
  int64_t begin(int64_t index) const { return std::min(index * length_, file_->size() - 2); }

  Example example(int64_t index) const override {
    const int64_t first = begin(index);
    Example row =
        fully_scored(file_->ids(first, std::min(length_ + overlap_, file_->size() - first)));
    if (!eos_ || row.size() == 2) return row;  // A border would leave two tokens nothing to score.
    for (int32_t i = 1; i < row.size(); ++i) {
      if (row.tokens[i - 1] == *eos_ && row.tokens[i] != *eos_) {
        row.borders.push_back(i);
        row.labels[i] = kUnscored;
      }
    }
    return row;
  }

 private:
  std::unique_ptr<TokenFile> file_;
  int64_t length_;
  int64_t overlap_;  // With one, a row's last target starts the next, and only whole rows count.
  std::optional<int32_t> eos_;
};

void check_ids(const FlatRows& rows, int64_t index, const Example& row, const Settings& settings) {
  const auto beyond = [&](int32_t id) { return id >= settings.vocab_size; };
  const auto id = std::ranges::find_if(row.tokens, beyond);
  if (id == row.tokens.end()) return;
  try {
    settings.check_id(*id);
  } catch (const InputError& error) {
    throw InputError("{}: {}", rows.file().locate(rows.begin(index) + (id - row.tokens.begin())),
                     error.what());
  }
}

}  // namespace

Dataset synthetic_rows(int64_t rows, int64_t length, int64_t vocab_size, Random random,
                       int64_t first_id) {
  const auto source = std::make_shared<SyntheticRows>(rows, length, vocab_size, random, first_id);
  Stats stats;
  stats.add(source->measure(0), rows);
  return {source, stats,
          Digest().add("synthetic", rows, length, vocab_size, random.bits(first_id)).hex()};
}

Dataset flat_rows(std::unique_ptr<TokenFile> file, const Settings& settings) {
  const bool borders = settings.isolate_documents && settings.tokenizer != nullptr;
  const auto rows = std::make_shared<FlatRows>(
      std::move(file), settings, borders ? settings.tokenizer->eos_id() : std::nullopt);
  Stats stats{.dropped = rows->file().size() == 1 || rows->leaves_tokens() ? 1 : 0};
  Digest digest;
  for (int64_t index = 0; index < rows->size(); ++index) {
    const Example row = rows->example(index);
    check_ids(*rows, index, row, settings);
    stats.add(Stats::of_row(row.size(), row.scored_count()));
    digest.add(bytes_of(row.tokens), bytes_of(row.borders));
  }
  return {rows, stats, digest.hex()};
}

}  // namespace hone::data
