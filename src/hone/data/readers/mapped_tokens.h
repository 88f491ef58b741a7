#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "hone/data/readers/reader.h"

namespace hone::data {

// Where and how a file stores an array of integers.
struct ArrayLayout {
  size_t offset = 0;
  int item_bytes = 2;
  bool is_signed = false;
  bool big_endian = false;
  int64_t size = 0;                   // Of the first dimension.
  std::optional<int64_t> row_length;  // Absent for a flat stream.
  bool column_major = false;
};

// The array must fill the file from its offset to the end.
std::unique_ptr<TokenFile> map_tokens(const fs::path& path, const ArrayLayout& layout);

}  // namespace hone::data
