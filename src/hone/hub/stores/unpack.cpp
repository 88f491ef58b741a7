#include "hone/hub/stores/unpack.h"

#include <zip.h>
#include <zlib.h>

#include <memory>

namespace hone::hub {
namespace {

// `read` fills a buffer, and gives the count, which is negative for a failure. So does this.
template <class Read>
int64_t write_all(const fs::path& destination, int64_t most_bytes, const Read& read) {
  File out(destination);
  std::string piece(size_t{1} << 20, '\0');
  for (int64_t total = 0; total <= most_bytes;) {
    const int64_t count = read(piece.data(), piece.size());
    if (count <= 0) return count < 0 ? count : total;
    out.write({piece.data(), static_cast<size_t>(count)});
    total += count;
  }
  return -1;
}

}  // namespace

bool unzip_first(std::string_view archive, int64_t size, const fs::path& destination) {
  zip_source_t* source = zip_source_buffer_create(archive.data(), archive.size(), 0, nullptr);
  const std::unique_ptr<zip_t, void (*)(zip_t*)> opened(
      zip_open_from_source(source, ZIP_RDONLY, nullptr), zip_discard);
  if (!opened) {
    zip_source_free(source);
    return false;
  }
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
      zip_fopen_index(opened.get(), 0, 0), zip_fclose);
  return member && write_all(destination, size, [&](char* into, size_t room) {
                     return zip_fread(member.get(), into, room);
                   }) == size;
}

bool gunzip(const fs::path& packed, const fs::path& destination) {
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(packed.c_str(), "rbe"), gzclose);
  return file &&
         write_all(destination, INT64_MAX,
                   [&](char* into, size_t room) { return gzread(file.get(), into, room); }) >= 0 &&
         gzclose(file.release()) == Z_OK;
}

}  // namespace hone::hub
