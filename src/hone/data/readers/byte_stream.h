#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "hone/base/error.h"
#include "hone/base/files.h"

namespace hone::data {

// Compressed data that cannot be read. The catcher, who knows the line, says where.
class DamagedStream : public Error {
 public:
  using Error::Error;
};

class ByteStream {
 public:
  ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;
  virtual ~ByteStream() = default;

  // Gives at least one byte, or 0 at the end.
  virtual size_t read(std::span<char> buffer) = 0;
};

// A file's content, decompressed if its first bytes are those of gzip or zstd.
std::unique_ptr<ByteStream> open_bytes(const fs::path& path);

// The first bytes of a file as it is stored.
std::string read_head(const fs::path& path, size_t max_bytes);

}  // namespace hone::data
