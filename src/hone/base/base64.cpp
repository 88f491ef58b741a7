#include "hone/base/base64.h"

#include <openssl/evp.h>

#include <algorithm>

namespace hone {
namespace {

// OpenSSL counts in ints. This many are whole groups, of bytes and of digits.
constexpr size_t kAtOnce = size_t{12} << 20;

template <class Convert>
std::optional<std::string> converted(std::string_view input, const Convert& convert) {
  std::string output(input.size() / 3 * 4 + 5, '\0');
  size_t size = 0;
  for (size_t at = 0; at < input.size(); at += kAtOnce) {
    const int count = convert(reinterpret_cast<unsigned char*>(output.data() + size),
                              reinterpret_cast<const unsigned char*>(input.data() + at),
                              static_cast<int>(std::min(kAtOnce, input.size() - at)));
    if (count < 0) return std::nullopt;
    size += count;
  }
  output.resize(size);
  return output;
}

}  // namespace

std::string to_base64(std::string_view bytes) {
  return converted(bytes, EVP_EncodeBlock).value_or("");
}

std::optional<std::string> from_base64(std::string_view text) {
  std::string padded(text.substr(0, text.find_last_not_of('=') + 1));
  const size_t size = padded.size() * 3 / 4;
  padded.resize((padded.size() + 3) / 4 * 4, 'A');
  std::optional<std::string> bytes = converted(padded, EVP_DecodeBlock);
  if (bytes) bytes->resize(size);
  return bytes;
}

}  // namespace hone
