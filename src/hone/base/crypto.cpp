#include "hone/base/crypto.h"

#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <array>

#include "hone/base/error.h"

namespace hone {

std::string new_secret() {
  std::array<unsigned char, 32> bytes{};
  require(RAND_bytes(bytes.data(), bytes.size()) == 1, "OpenSSL has no random numbers");
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

std::string sign(std::string_view secret, std::string_view message) {
  std::string signature(32, '\0');
  require(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
               reinterpret_cast<const unsigned char*>(message.data()), message.size(),
               reinterpret_cast<unsigned char*>(signature.data()), nullptr) != nullptr,
          "OpenSSL cannot sign");
  return signature;
}

bool are_same_signatures(std::string_view first, std::string_view second) {
  return first.size() == second.size() &&
         CRYPTO_memcmp(first.data(), second.data(), first.size()) == 0;
}

}  // namespace hone
