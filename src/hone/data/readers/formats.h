#pragma once

#include <memory>

#include "hone/base/encoding.h"
#include "hone/data/readers/columns.h"
#include "hone/data/readers/reader.h"

// A reader for each format; reader.cpp chooses among them.
namespace hone::data {

std::unique_ptr<RowReader> open_text(const fs::path& path, const Encoding& encoding);
std::unique_ptr<RowReader> open_json(const fs::path& path, const Encoding& encoding,
                                     const KnownColumns& known);

// `separator` holds unless the file shows another.
std::unique_ptr<RowReader> open_csv(const fs::path& path, const Encoding& encoding, char separator,
                                    const KnownColumns& known);

std::unique_ptr<RowReader> open_xlsx(const fs::path& path, const KnownColumns& known);

enum class RecordFormat { kTfRecord, kArrayRecord };
std::unique_ptr<RowReader> open_records(const fs::path& path, RecordFormat format);

// Row::line for a row of a workbook's sheet, and for one of a JSON value that is a whole table.
inline constexpr int64_t kLinesPerSheet = int64_t{1} << 32;
inline int64_t line_in_sheet(int64_t sheet, int64_t row) { return sheet * kLinesPerSheet + row; }
inline int64_t line_in_json_table(int64_t row) { return -row; }

std::unique_ptr<TokenFile> open_bin(const fs::path& path);
std::unique_ptr<TokenFile> open_npy(const fs::path& path);

// The entry points of the modules, which are loaded only when a file needs them.
using OpenRows = void(const fs::path& path, std::unique_ptr<RowReader>& reader);
using OpenTokens = void(const fs::path& path, std::unique_ptr<TokenFile>& file);
extern "C" {
OpenRows hone_open_parquet;
OpenRows hone_open_arrow;
OpenTokens hone_open_hdf5;
}

}  // namespace hone::data
