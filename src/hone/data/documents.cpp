#include "hone/data/documents.h"

#include <algorithm>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/data/derive.h"
#include "hone/data/encode.h"
#include "hone/data/labels.h"
#include "hone/data/paths.h"
#include "hone/data/preferences.h"
#include "hone/data/readers/reader.h"

namespace hone::data {
namespace {

// Long enough to hide the locking, short enough to share a small file between threads.
constexpr int64_t kChunkBytes = 128 << 10;
constexpr int kMostThreads = 256;

int64_t rough_size(const Json& value) {
  int64_t bytes = 4;
  if (value.is_string()) return bytes + std::ssize(value.get_ref<const std::string&>());
  if (!value.is_structured()) return bytes;
  for (const Json& item : value) bytes += rough_size(item);
  return bytes;
}

// A row on its way to being a document. That of a token file has no columns, only its example.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Item {
  std::optional<Json> columns;
  Document document;
  std::vector<Example> split_off;

  int64_t bytes() const {
    return columns ? rough_size(*columns) : 4 * (document.example.size() + 1);
  }
};

// The rows of several files, one after another.
class Items {
 public:
  Items(std::span<const fs::path> files, const Settings& settings)
      : files_(files), settings_(settings), watch_(settings) {}

  std::optional<Item> next() {
    while (true) {
      if (auto item = next_in_file()) return item;
      if (file_ + 1 >= std::ssize(files_)) return std::nullopt;
      const fs::path& path = files_[++file_];
      tokens_ = is_token_file(path) ? open_tokens(path) : nullptr;
      rows_ = tokens_ ? nullptr : open_derived_rows(path, settings_);
      index_ = 0;
      if (rows_) watch_.open(path);
    }
  }

  const ColumnUse& column_use() const { return watch_.use(); }

 private:
  std::optional<Item> next_in_file() {
    if (tokens_ && index_ < tokens_->size()) {
      Example example = tokens_->example(index_++);
      return Item{.document = {std::move(example), {file_, index_}}};
    }
    Row row;
    if (!rows_ || !rows_->next(row)) {
      rows_.reset();
      return std::nullopt;
    }
    watch_.see(row.value);
    const Piece piece{.first = !std::exchange(continued_, row.continues), .last = !row.continues};
    return Item{std::move(row.value), {.origin = {file_, row.line}, .piece = piece}};
  }

  std::span<const fs::path> files_;
  const Settings& settings_;
  ColumnWatch watch_;
  int64_t file_ = -1;
  std::unique_ptr<RowReader> rows_;
  std::unique_ptr<TokenFile> tokens_;
  int64_t index_ = 0;
  bool continued_ = false;
};

struct Chunk {
  int64_t number = 0;
  int64_t bytes = 0;
  std::vector<Item> items;
  std::exception_ptr fault;
};

// Each thread in turn reads a chunk, tokenises it while others read, and waits for its turn to
// hand it on. So memory holds one chunk a thread, and the order is that of the files.
class Pipeline {
 public:
  Pipeline(std::span<const fs::path> files, const Settings& settings,
           const std::function<bool(int64_t)>& wants, const std::function<void(Document)>& take)
      : files_(files), settings_(settings), wants_(wants), take_(take), items_(files, settings) {
    for (const fs::path& file : files) {
      total_bytes_ += static_cast<int64_t>(fs::file_size(file));
      one_document_.push_back(is_text_file(file));
    }
  }

  ColumnUse run(int threads) {
    {
      std::vector<std::jthread> team(std::clamp(threads, 1, kMostThreads) - 1);
      for (std::jthread& thread : team) thread = std::jthread([this] { work(); });
      work();
    }
    log::clear_bar();
    if (fault_) std::rethrow_exception(fault_);
    return items_.column_use();
  }

 private:
  void work() {
    while (std::optional<Chunk> chunk = read()) {
      try {
        for (Item& item : chunk->items) tokenize(item);
      } catch (...) {
        chunk->fault = std::current_exception();
      }
      if (!hand_on(*chunk)) return;
    }
  }

  std::optional<Chunk> read() {
    const std::scoped_lock lock(reading_);
    if (read_all_) return std::nullopt;
    Chunk chunk{.number = chunks_read_++};
    try {
      while (chunk.bytes < kChunkBytes && !read_all_) {
        std::optional<Item> item = items_.next();
        read_all_ = !item;
        if (!item) break;
        if (item->document.piece.first) is_wanted_ = wants_(documents_read_++);
        if (is_wanted_) chunk.bytes += chunk.items.emplace_back(std::move(*item)).bytes();
      }
    } catch (...) {
      chunk.fault = std::current_exception();
      read_all_ = true;
    }
    return chunk;
  }

  void tokenize(Item& item) const {
    Document& document = item.document;
    Example& example = document.example;
    const fs::path& file = files_[document.origin.file];
    std::string row;
    try {
      if (!item.columns) {
        for (const int32_t id : example.tokens) settings_.check_id(id);
        for (const int32_t id : example.labels) settings_.check_id(id == kUnscored ? 0 : id);
        return;
      }
      if (settings_.kind == RowKind::kPairs) {
        example = encode_preference(*item.columns, settings_);
      } else if (settings_.has_labels()) {
        example = encode_labelled(*item.columns, settings_);
      } else {
        item.split_off = encode(read_example(*item.columns, settings_), document.piece, settings_);
        example = std::move(item.split_off.front());
        item.split_off.erase(item.split_off.begin());
      }
      if (settings_.keeps_rows && document.piece.whole())
        row = dump_json(Json::array({*item.columns, locate(file, document.origin.line)})) + '\n';
      item.columns.reset();
    } catch (const InputError& error) {
      throw InputError("{}: {}", locate(file, document.origin.line), error.what());
    }
    // A text file has no rows of its own to keep, so it flows even where rows are not packed.
    const bool packs_text = settings_.pack && settings_.overlong == config::Overlong::kAuto;
    const bool may_flow = (packs_text || one_document_[document.origin.file]) && example.size() > 1;
    if (document.flows() && document.piece.whole() && !may_flow) {
      example = fully_scored(example.tokens);
    }
    example.row = std::move(row);
  }

  // False once any chunk has failed.
  bool hand_on(Chunk& chunk) {
    std::unique_lock lock(handing_);
    turn_.wait(lock, [&] { return fault_ || chunks_handed_ == chunk.number; });
    if (fault_) return false;
    try {
      if (chunk.fault) std::rethrow_exception(chunk.fault);
      for (Item& item : chunk.items) hand_on(item);
      show_progress(chunk);
    } catch (...) {
      fault_ = std::current_exception();
    }
    ++chunks_handed_;
    turn_.notify_all();
    return !fault_;
  }

  void hand_on(Item& item) {
    const Origin origin = item.document.origin;
    tokens_ += item.document.example.size();
    try {
      take_(std::move(item.document));
      for (Example& example : item.split_off)
        take_({.example = std::move(example), .origin = origin, .is_split_off = true});
    } catch (const InputError& error) {
      throw InputError("{}: {}", locate(files_[origin.file], origin.line), error.what());
    }
  }

  void show_progress(const Chunk& chunk) {
    constexpr int64_t kBytesPerUpdate = 2 << 20;
    const int64_t before = std::exchange(done_bytes_, done_bytes_ + chunk.bytes);
    if (before / kBytesPerUpdate == done_bytes_ / kBytesPerUpdate) return;
    log::show_bar("tokenising", static_cast<double>(done_bytes_) / total_bytes_,
                  format_count(tokens_) + " tokens");
  }

  std::span<const fs::path> files_;
  const Settings& settings_;
  const std::function<bool(int64_t)>& wants_;
  const std::function<void(Document)>& take_;
  std::vector<bool> one_document_;
  int64_t total_bytes_ = 1;

  std::mutex reading_;
  Items items_;
  int64_t chunks_read_ = 0;
  int64_t documents_read_ = 0;
  bool is_wanted_ = true;
  bool read_all_ = false;

  std::mutex handing_;
  std::condition_variable turn_;
  int64_t chunks_handed_ = 0;
  int64_t done_bytes_ = 0;
  int64_t tokens_ = 0;
  std::exception_ptr fault_;
};

}  // namespace

ColumnUse read_documents(std::span<const fs::path> files, const Settings& settings, int threads,
                         const std::function<bool(int64_t)>& wants,
                         const std::function<void(Document)>& take) {
  return Pipeline(files, settings, wants, take).run(threads);
}

int64_t count_documents(std::span<const fs::path> files, const Settings& settings) {
  int64_t count = 0;
  for (const fs::path& file : files) {
    if (is_text_file(file)) {
      ++count;
      continue;
    }
    const auto rows = open_derived_rows(file, settings);
    for (Row row; rows->next(row);) ++count;
  }
  return count;
}

}  // namespace hone::data
