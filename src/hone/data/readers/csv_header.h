#pragma once

#include <span>
#include <string>
#include <string_view>

#include "hone/data/readers/csv_record.h"

namespace hone::data {

struct CsvHeader {
  CsvDialect dialect;
  size_t offset = 0;    // Where the header's record starts.
  bool titled = false;  // Text stands above it.
};

// Finds the separator and the header in the start of a file. `separator` wins a tie.
CsvHeader find_csv_header(std::string_view text, char separator,
                          std::span<const std::string> wanted);

// A header's cell without the white space, visible or not, around it.
std::string_view trim_name(std::string_view cell);

}  // namespace hone::data
