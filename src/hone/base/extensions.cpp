#include "hone/base/extensions.h"

#include "hone/base/strings.h"

namespace hone {
namespace {

// TensorFlow and Beam put a shard's number after the extension.
std::string last_extension(const fs::path& file) {
  const std::string whole = lowercase(file.extension().string());
  const size_t dash = whole.find('-');
  const bool is_shard = whole.find_first_not_of("-0123456789of", dash) == std::string::npos;
  return is_shard ? whole.substr(0, dash) : whole;
}

}  // namespace

bool is_named_compressed(const fs::path& file) {
  const std::string last = last_extension(file);
  return last == ".gz" || last == ".zst" || last == ".zstd";
}

std::string format_extension(const fs::path& file) {
  return last_extension(is_named_compressed(file) ? file.stem() : file);
}

}  // namespace hone
