#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/data/readers/columns.h"
#include "hone/data/readers/csv_header.h"
#include "hone/data/readers/formats.h"
#include "hone/data/readers/json_parser.h"
#include "hone/data/readers/text_stream.h"

namespace hone::data {
namespace {

constexpr size_t kHeadBytes = size_t{1} << 20;  // The header is looked for in these.
constexpr std::array kListColumns = {"messages", "conversations", "input_ids", "labels"};

struct Column {
  std::string name;  // Empty for one that is not read, such as pandas' index.
  bool holds_lists = false;
};

class CsvRows : public RowReader {
 public:
  CsvRows(const fs::path& path, char separator, std::span<const std::string> wanted)
      : stream_(path) {
    stream_.fill(kHeadBytes);
    if (stream_.window().starts_with("```")) {
      throw InputError("{}: starts with a Markdown code fence; remove it", stream_.where());
    }
    const CsvHeader header =
        find_csv_header(stream_.window().substr(0, kHeadBytes), separator, wanted);
    dialect_ = header.dialect;
    stream_.consume(header.offset);
    if (header.titled) header_below_title_ = stream_.where();
    if (const auto record = find_record()) {
      read_header(*record);
      stream_.consume(record->length);
    }
  }

  bool next(Row& row) override {
    std::optional<CsvRecord> record = find_record();
    if (!record) {
      // Said at the end, so that a look at the first row does not say it again.
      if (const auto where = std::exchange(header_below_title_, std::nullopt)) {
        log::info("{}: took this line for the header, and those above for a title", *where);
      }
      return false;
    }
    check_width(*record);
    if (repeats_header(*record)) {
      throw InputError("{}: repeats the header, as joined files do; remove this line",
                       stream_.where());
    }
    Json::object_t fields;
    fields.reserve(columns_.size());
    for (size_t i = 0; i < columns_.size(); ++i) {
      if (columns_[i].name.empty()) continue;
      fields.emplace_back(columns_[i].name, read_cell(columns_[i], std::move(record->cells[i])));
    }
    row = {std::move(fields), stream_.line()};
    stream_.consume(record->length);
    return true;
  }

 private:
  // Skips blank rows. The record is left at the start of the window.
  std::optional<CsvRecord> find_record() {
    while (stream_.fill(1)) {
      CsvRecord record = parse_csv_record(stream_.window(), dialect_);
      if (record.length > kMaxRowBytes) {
        throw InputError(
            "{}: the row is longer than the limit of {} MiB; split it, or look for a "
            "quote that is never closed",
            stream_.where(), kMaxRowBytes >> 20);
      }
      if (record.length == stream_.window().size() && stream_.widen()) continue;
      check_status(record);
      if (record.filled() > 0) return record;
      stream_.consume(record.length);
    }
    return std::nullopt;
  }

  void check_status(const CsvRecord& record) const {
    constexpr std::string_view kRemedy = "put the cell in quotes and double each quote inside it";
    switch (record.status) {
      case CsvRecord::Status::kWhole:
        return;
      case CsvRecord::Status::kOpenQuote:
        throw InputError("{}: the quote that opens cell {} is never closed; {}", stream_.where(),
                         record.cells.size(), kRemedy);
      case CsvRecord::Status::kTextAfterQuote:
        throw InputError("{}: `{}` follows the closing quote of cell {}; {}", stream_.where(),
                         excerpt(stream_.window().substr(record.length)), record.cells.size(),
                         kRemedy);
      case CsvRecord::Status::kTooWide:
        throw InputError("{}: more cells than the limit of {}; check that this is a table",
                         stream_.where(), kMaxCsvColumns);
    }
  }

  void read_header(const CsvRecord& record) {
    std::vector<std::string> keys;
    for (const std::string& cell : record.cells) {
      const std::string name(trim_name(cell));
      const std::string key = column_key(name);
      columns_.push_back({name, std::ranges::find(kListColumns, key) != kListColumns.end()});
      if (!name.empty()) keys.push_back(key);
    }
    while (!columns_.empty() && columns_.back().name.empty()) columns_.pop_back();
    if (const auto repeat = find_repeat(std::move(keys))) {
      throw InputError(
          "{}: two columns are named \"{}\"; rename one, or add a header if this "
          "line is data",
          stream_.where(), excerpt(*repeat));
    }
  }

  void check_width(const CsvRecord& record) const {
    size_t width = record.cells.size();
    while (width > columns_.size() && trim(record.cells[width - 1]).empty()) --width;
    if (width == columns_.size()) return;
    throw InputError(
        "{}: {} {} where the header, which starts with \"{}\", has {}; put quotes around a cell "
        "that holds {:?} or a line break, and remove lines that are not part of the table",
        stream_.where(), width, width == 1 ? "cell" : "cells", excerpt(first_name()),
        columns_.size(), dialect_.separator);
  }

  std::string_view first_name() const {
    const auto named =
        std::ranges::find_if(columns_, [](const Column& c) { return !c.name.empty(); });
    return named == columns_.end() ? std::string_view() : named->name;
  }

  // In a table of one column, the same word may well be data.
  bool repeats_header(const CsvRecord& record) const {
    return columns_.size() > 1 && std::equal(columns_.begin(), columns_.end(), record.cells.begin(),
                                             [](const Column& column, const std::string& cell) {
                                               return column.name == trim_name(cell);
                                             });
  }

  Json read_cell(const Column& column, std::string cell) {
    if (!column.holds_lists || !trim(cell).starts_with('[')) return cell;
    try {
      return parser_.parse(cell);
    } catch (const BadJson& fault) {
      // A table of texts may have `labels` of its own, which no one reads.
      if (column_key(column.name) == "labels") return cell;
      throw InputError("{}: column \"{}\": {}", stream_.where(), column.name, fault.what());
    }
  }

  TextStream stream_;
  CsvDialect dialect_;
  std::vector<Column> columns_;
  std::optional<std::string> header_below_title_;
  JsonParser parser_;
};

}  // namespace

std::unique_ptr<RowReader> open_csv(const fs::path& path, char separator,
                                    std::span<const std::string> wanted) {
  return std::make_unique<CsvRows>(path, separator, wanted);
}

}  // namespace hone::data
