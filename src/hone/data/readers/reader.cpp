#include "hone/data/readers/reader.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include "hone/base/error.h"
#include "hone/base/extensions.h"
#include "hone/base/module.h"
#include "hone/base/strings.h"
#include "hone/data/readers/byte_stream.h"
#include "hone/data/readers/formats.h"

namespace hone::data {
namespace {

using namespace std::string_view_literals;

enum class Format {
  kText,
  kJson,
  kCsv,
  kTsv,
  kXlsx,
  kParquet,
  kArrow,
  kTfRecord,
  kArrayRecord,
  kHdf5,
  kBin,
  kNpy
};

constexpr auto kExtensions = std::to_array<std::pair<std::string_view, Format>>({
    {".txt", Format::kText},
    {".text", Format::kText},
    {".md", Format::kText},
    {".raw", Format::kText},
    {".jsonl", Format::kJson},
    {".ndjson", Format::kJson},
    {".json", Format::kJson},
    {".csv", Format::kCsv},
    {".tsv", Format::kTsv},
    {".xlsx", Format::kXlsx},
    {".xlsm", Format::kXlsx},
    {".parquet", Format::kParquet},
    {".arrow", Format::kArrow},
    {".feather", Format::kArrow},
    {".tfrecord", Format::kTfRecord},
    {".tfrecords", Format::kTfRecord},
    {".array_record", Format::kArrayRecord},
    {".arrayrecord", Format::kArrayRecord},
    {".h5", Format::kHdf5},
    {".hdf5", Format::kHdf5},
    {".bin", Format::kBin},
    {".npy", Format::kNpy},
});

// First bytes that show a file to be something else than its name says.
struct Signature {
  std::string_view bytes;
  std::string_view advice;
  std::optional<Format> format;
};

constexpr auto kSignatures = std::to_array<Signature>({
    {"version https://git-lfs", "a Git LFS pointer, not the data; run `git lfs pull`"},
    {"PK\x03\x04", "a zip archive; name it .xlsx if it is Excel's, or else unpack it",
     Format::kXlsx},
    {"\xD0\xCF\x11\xE0",
     "an old Office file, or one with a password; save it as .xlsx or CSV, without a password"},
    {"\xFD"
     "7zXZ\0"sv,
     "compressed with xz; unpack it, or compress it with gzip or zstd"},
    {"BZh91AY&SY", "compressed with bzip2; unpack it, or compress it with gzip or zstd"},
    {"PAR1\x15", "a Parquet file; name it .parquet", Format::kParquet},
    {"ARROW1\0\0"sv, "an Arrow file; name it .arrow", Format::kArrow},
    {"\x89HDF\r\n", "an HDF5 file; name it .h5", Format::kHdf5},
    {"\x93NUMPY", "a NumPy file; name it .npy", Format::kNpy},
});

bool is_textual(Format format) { return format <= Format::kTsv; }
bool holds_tokens(Format format) { return format >= Format::kHdf5; }

std::optional<Format> format_of(const fs::path& path) {
  const std::string extension = format_extension(path);
  for (const auto& [known, format] : kExtensions) {
    const bool may_be_compressed = is_textual(format) || format == Format::kTfRecord;
    if (extension == known && (may_be_compressed || !is_named_compressed(path))) return format;
  }
  return std::nullopt;
}

bool is_other_spreadsheet(const fs::path& path) {
  const std::string extension = lowercase(path.extension().string());
  return extension == ".xls" || extension == ".xlsb" || extension == ".ods" ||
         extension == ".numbers";
}

Format checked_format(const fs::path& path) {
  if (is_other_spreadsheet(path)) {
    throw InputError("{}: spreadsheets in the {} format are not read; save it as .xlsx or CSV",
                     path.string(), path.extension().string());
  }
  const std::string head = read_head(path, 32);
  const std::optional<Format> format = format_of(path);
  for (const Signature& signature : kSignatures) {
    if (head.starts_with(signature.bytes) && !(format && format == signature.format)) {
      throw InputError("{}: this is {}", path.string(), signature.advice);
    }
  }
  if (!format) {
    throw InputError(
        "{}: the name does not tell the format; end it with .txt, .jsonl, .json, .csv "
        "or .tsv (each may add .gz or .zst), .xlsx, .parquet, .arrow, .tfrecord, .array_record, "
        ".h5, .bin or .npy",
        path.string());
  }
  return *format;
}

struct Module {
  const char* name;
  const char* option;
  bool built;
};

constexpr Module kArrow = {"arrow", "HONE_ARROW", HONE_ARROW};
constexpr Module kHdf5 = {"hdf5", "HONE_HDF5", HONE_HDF5};

template <class Reader>
std::unique_ptr<Reader> open_with(const Module& module, const char* entry, const fs::path& path) {
  if (!module.built) {
    throw InputError("{}: this hone was built without the format; build it with -D{}=ON",
                     path.string(), module.option);
  }
  std::unique_ptr<Reader> reader;
  function_in_module<void(const fs::path&, std::unique_ptr<Reader>&)>(module.name, entry)(path,
                                                                                          reader);
  return reader;
}

}  // namespace

std::unique_ptr<RowReader> open_rows(const fs::path& path, std::span<const std::string> wanted,
                                     std::string_view encoding) {
  const Encoding stated{std::string(encoding), "data.encoding"};
  const KnownColumns known(wanted);
  switch (checked_format(path)) {
    case Format::kText:
      return open_text(path, stated);
    case Format::kJson:
      return open_json(path, stated, known);
    case Format::kCsv:
      return open_csv(path, stated, ',', known);
    case Format::kTsv:
      return open_csv(path, stated, '\t', known);
    case Format::kXlsx:
      return open_xlsx(path, known);
    case Format::kParquet:
      return open_with<RowReader>(kArrow, "hone_open_parquet", path);
    case Format::kArrow:
      return open_with<RowReader>(kArrow, "hone_open_arrow", path);
    case Format::kTfRecord:
      return open_records(path, RecordFormat::kTfRecord);
    case Format::kArrayRecord:
      return open_records(path, RecordFormat::kArrayRecord);
    default:
      throw InputError("{}: holds token ids; name a file with columns here", path.string());
  }
}

std::unique_ptr<TokenFile> open_tokens(const fs::path& path) {
  switch (checked_format(path)) {
    case Format::kHdf5:
      return open_with<TokenFile>(kHdf5, "hone_open_hdf5", path);
    case Format::kBin:
      return open_bin(path);
    case Format::kNpy:
      return open_npy(path);
    default:
      throw InputError("{}: holds rows; name a file of token ids here", path.string());
  }
}

std::string locate(const fs::path& path, int64_t line) {
  const Format format = format_of(path).value_or(Format::kText);
  if (format == Format::kXlsx && line >= kLinesPerSheet) {
    return fmt::format("{}: sheet {}, row {}", path.string(), line / kLinesPerSheet + 1,
                       line % kLinesPerSheet);
  }
  const bool has_lines = is_textual(format) && line >= 0;
  return fmt::format("{}:{}{}", path.string(), has_lines ? "" : " row ", std::abs(line));
}

bool is_token_file(const fs::path& path) {
  return holds_tokens(format_of(path).value_or(Format::kText));
}

bool is_data_file(const fs::path& path) { return format_of(path) || is_other_spreadsheet(path); }

}  // namespace hone::data
