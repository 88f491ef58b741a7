#include "hone/hub/stores/unzip.h"

#include <zlib.h>

#include <algorithm>
#include <memory>

namespace hone::hub {

bool unzip_first(std::string_view archive, int64_t size, const fs::path& destination) {
  constexpr size_t kHeaderBytes = 30;
  if (!archive.starts_with("PK\3\4") || archive.size() < kHeaderBytes) return false;
  const auto field = [&](size_t at) {
    return static_cast<uint8_t>(archive[at]) + size_t{256} * static_cast<uint8_t>(archive[at + 1]);
  };
  const size_t method = field(8);
  archive.remove_prefix(std::min(archive.size(), kHeaderBytes + field(26) + field(28)));
  File out(destination);
  if (method == 0) {
    out.write(archive.substr(0, size));
    return std::ssize(archive) >= size;
  }

  z_stream stream{};
  if (method != Z_DEFLATED || inflateInit2(&stream, -MAX_WBITS) != Z_OK) return false;
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  std::string piece(size_t{1} << 20, '\0');
  int status = Z_OK;
  while (status == Z_OK && std::cmp_less_equal(stream.total_out, size)) {
    stream.next_in = reinterpret_cast<const Bytef*>(archive.data()) + stream.total_in;
    stream.avail_in = std::min(archive.size() - stream.total_in, piece.size());
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    out.write({piece.data(), piece.size() - stream.avail_out});
  }
  return status == Z_STREAM_END && std::cmp_equal(stream.total_out, size);
}

}  // namespace hone::hub
