#include "hone/data/store.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>
#include <span>

#include "hone/base/error.h"
#include "hone/data/digest.h"

namespace hone::data {
namespace {

// `tokens` holds a word a token: its id and these flags.
constexpr uint32_t kScored = uint32_t{1} << 31;
constexpr uint32_t kBorder = uint32_t{1} << 30;
static_assert(kMaxVocabSize <= kBorder);

// `index` holds one of these a row.
struct RowEntry {
  int64_t end;
  int32_t scored;
  int32_t cut;
};

// `labels` holds one of these for each of the rare labels that are not their own token.
struct OtherLabel {
  int64_t position;
  int64_t label;
};

// An Example::label stands there too, at its row's first position, counting down from this.
constexpr int32_t kFirstClass = kUnscored - 1;
// So do the bits of an Example::margin, with this one added.
constexpr int64_t kMargin = int64_t{1} << 32;

// For prompts, `texts` holds each Example::row, and `text-ends` the offset at which it ends.

template <class T>
std::string_view bytes_of_one(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

template <class T>
std::span<const T> array_in(const MappedFile& file) {
  return {reinterpret_cast<const T*>(file.bytes().data()), file.bytes().size() / sizeof(T)};
}

std::string checksum(const std::string& fingerprint, std::string_view losses,
                     std::string_view columns, std::string_view texts) {
  return Digest().add(fingerprint, losses, columns, texts).hex();
}

class StoredRows : public Rows {
 public:
  explicit StoredRows(const fs::path& folder)
      : tokens_(folder / "tokens"),
        index_(folder / "index"),
        labels_(folder / "labels"),
        texts_(folder / "texts"),
        text_ends_(folder / "text-ends") {}

  std::string hash_of_texts() const { return hash_content(texts_) + hash_content(text_ends_); }

  std::string fingerprint() const {
    return Digest().add(hash_content(tokens_), hash_content(index_), hash_content(labels_)).hex();
  }

  int64_t size() const override { return std::ssize(array_in<RowEntry>(index_)); }

  Example example(int64_t index) const override {
    const int64_t first = begin(index);
    const int64_t end = array_in<RowEntry>(index_)[index].end;
    Example row;
    row.tokens.reserve(end - first);
    row.labels.reserve(end - first);
    for (const uint32_t word : array_in<uint32_t>(tokens_).subspan(first, end - first)) {
      if ((word & kBorder) != 0) row.borders.push_back(static_cast<int32_t>(row.size()));
      row.tokens.push_back(static_cast<int32_t>(word & (kBorder - 1)));
      row.labels.push_back((word & kScored) != 0 ? row.tokens.back() : kUnscored);
    }
    const auto others = array_in<OtherLabel>(labels_);
    for (auto other = std::ranges::lower_bound(others, first, {}, &OtherLabel::position);
         other != others.end() && other->position < end; ++other) {
      const auto label = static_cast<int32_t>(other->label);
      if (other->label >= kMargin) {
        row.margin = std::bit_cast<float>(label);
      } else if (label <= kFirstClass) {
        row.label = kFirstClass - label;
      } else {
        row.labels[other->position - first] = label;
      }
    }
    if (const auto ends = array_in<int64_t>(text_ends_); !ends.empty()) {
      const int64_t start = index == 0 ? 0 : ends[index - 1];
      row.row = texts_.bytes().substr(start, ends[index] - start);
    }
    if (++examples_read_ % kExamplesBetweenEvictions == 0) evict();
    return row;
  }

  Stats measure(int64_t index) const override {
    const RowEntry& entry = array_in<RowEntry>(index_)[index];
    Stats stats = Stats::of_row(entry.end - begin(index), entry.scored);
    stats.cut = entry.cut;
    if (++rows_measured_ % kMeasuresBetweenEvictions == 0) evict();
    return stats;
  }

 private:
  // Pages once touched would stay resident, until a whole epoch made that the whole corpus.
  static constexpr uint64_t kExamplesBetweenEvictions = 16;
  static constexpr uint64_t kMeasuresBetweenEvictions = 256;

  int64_t begin(int64_t index) const {
    return index == 0 ? 0 : array_in<RowEntry>(index_)[index - 1].end;
  }

  void evict() const {
    for (const MappedFile* file : {&tokens_, &index_, &labels_, &texts_, &text_ends_})
      file->evict(file->bytes());
  }

  MappedFile tokens_;
  MappedFile index_;
  MappedFile labels_;
  MappedFile texts_;
  MappedFile text_ends_;
  mutable std::atomic<uint64_t> examples_read_ = 0;
  mutable std::atomic<uint64_t> rows_measured_ = 0;
};

}  // namespace

void StoreWriter::Output::append(std::string_view bytes) {
  constexpr size_t kBufferBytes = size_t{256} << 10;
  buffer_ += bytes;
  if (buffer_.size() >= kBufferBytes) flush();
}

void StoreWriter::Output::flush() {
  hasher_.add(buffer_);
  file_.write(buffer_);
  buffer_.clear();
}

std::string StoreWriter::Output::finish() {
  flush();
  return hasher_.hex();
}

StoreWriter::StoreWriter(const fs::path& folder)
    : folder_(folder),
      tokens_(folder / "tokens"),
      index_(folder / "index"),
      labels_(folder / "labels"),
      texts_(folder / "texts"),
      text_ends_(folder / "text-ends") {}

void StoreWriter::add(const Example& row, int32_t cut) {
  std::vector<uint32_t> words(row.tokens.begin(), row.tokens.end());
  if (row.label != kUnscored)
    labels_.append(bytes_of_one(OtherLabel{token_count_, kFirstClass - row.label}));
  if (row.margin != 0) {
    labels_.append(
        bytes_of_one(OtherLabel{token_count_, kMargin + std::bit_cast<uint32_t>(row.margin)}));
  }
  for (int64_t i = 0; i < row.size(); ++i) {
    if (row.labels[i] == row.tokens[i]) {
      words[i] |= kScored;
    } else if (row.labels[i] != kUnscored) {
      labels_.append(bytes_of_one(OtherLabel{token_count_ + i, row.labels[i]}));
    }
  }
  for (const int32_t border : row.borders) words[border] |= kBorder;
  tokens_.append(bytes_of(words));
  token_count_ += row.size();
  index_.append(
      bytes_of_one(RowEntry{token_count_, static_cast<int32_t>(row.scored_count()), cut}));
  if (row.row.empty()) return;
  texts_.append(row.row);
  text_bytes_ += std::ssize(row.row);
  text_ends_.append(bytes_of_one(text_bytes_));
}

void StoreWriter::finish(const Losses& losses, const ColumnUse& columns, const std::string& note) {
  const std::string fingerprint =
      Digest().add(tokens_.finish(), index_.finish(), labels_.finish()).hex();
  File(folder_ / "losses").write(bytes_of_one(losses));
  const std::string use =
      dump_json(Json::array({columns.chosen, columns.unread, columns.has_tools, note}));
  File(folder_ / "columns").write(use);
  File(folder_ / "checksum")
      .write(
          checksum(fingerprint, bytes_of_one(losses), use, texts_.finish() + text_ends_.finish()));
}

std::optional<Stored> open_store(const fs::path& folder) {
  constexpr size_t kMostBytes = 1024;
  try {
    const std::string written = read_file(folder / "checksum", kMostBytes);
    const std::string loss_bytes = read_file(folder / "losses", kMostBytes);
    const std::string use = read_file(folder / "columns", kMostBytes << 10);
    const auto rows = std::make_shared<StoredRows>(folder);
    const std::string fingerprint = rows->fingerprint();
    if (written != checksum(fingerprint, loss_bytes, use, rows->hash_of_texts()) ||
        loss_bytes.size() != sizeof(Losses)) {
      return std::nullopt;
    }
    Losses losses;
    std::memcpy(&losses, loss_bytes.data(), sizeof(Losses));
    Stats stats{.dropped = losses.dropped};
    for (int64_t row = 0; row < rows->size(); ++row) stats.add(rows->measure(row));
    const Json columns = Json::parse(use);
    return Stored{
        {rows, stats, fingerprint}, losses, {columns[0], columns[1], columns[2]}, columns[3]};
  } catch (const InputError&) {
    return std::nullopt;
  }
}

Stored open_written(const fs::path& folder) {
  std::optional<Stored> stored = open_store(folder);
  if (!stored)
    throw Error("{}: cannot read back what was written; check the disk", folder.string());
  return *std::move(stored);
}

}  // namespace hone::data
