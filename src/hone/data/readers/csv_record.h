#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace hone::data {

inline constexpr size_t kMaxCsvColumns = 16384;  // As many as a spreadsheet has.

struct CsvDialect {
  char separator = ',';
  bool padded = false;  // A space follows each separator.
};

struct CsvRecord {
  enum class Status { kWhole, kOpenQuote, kTextAfterQuote, kTooWide };

  Status status = Status::kWhole;
  std::vector<std::string> cells;

  // Bytes read, with the line end. If that is all of the text, more text may change the record.
  size_t length = 0;
};

// The record at the start of `text`, which has \n line ends. Arrow's parser would not do: without a
// word, it drops quotes from `"a "b" c"`, and joins the rows after a quote that is never closed.
CsvRecord parse_csv_record(std::string_view text, CsvDialect dialect);

}  // namespace hone::data
