#pragma once

#include <memory>
#include <span>
#include <string>

#include "hone/data/readers/reader.h"

// A reader for each format; reader.cpp chooses among them.
namespace hone::data {

std::unique_ptr<RowReader> open_text(const fs::path& path);
std::unique_ptr<RowReader> open_json(const fs::path& path);

// `separator` holds unless the file shows another.
std::unique_ptr<RowReader> open_csv(const fs::path& path, char separator,
                                    std::span<const std::string> wanted);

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
