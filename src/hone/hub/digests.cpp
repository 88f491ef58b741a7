#include "hone/hub/digests.h"

#include <openssl/evp.h>

#include <memory>

#include "hone/base/error.h"

namespace hone::hub {

std::string digest(Algorithm algorithm, std::string_view bytes, const MappedFile* file,
                   std::string_view prefix) {
  const EVP_MD* sha = algorithm == Algorithm::kSha1 ? EVP_sha1() : EVP_sha256();
  const EVP_MD* method = algorithm == Algorithm::kMd5 ? EVP_md5() : sha;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  require(EVP_DigestInit(hash.get(), method) == 1, "OpenSSL cannot hash the file");
  EVP_DigestUpdate(hash.get(), prefix.data(), prefix.size());
  constexpr size_t kPiece = size_t{8} << 20;
  for (size_t at = 0; at < bytes.size(); at += kPiece) {
    const std::string_view piece = bytes.substr(at, kPiece);
    EVP_DigestUpdate(hash.get(), piece.data(), piece.size());
    if (file != nullptr) file->evict(piece);
  }
  std::string result(EVP_MD_get_size(method), '\0');
  EVP_DigestFinal(hash.get(), reinterpret_cast<unsigned char*>(result.data()), nullptr);
  return result;
}

std::string to_hex(std::string_view bytes) {
  std::string hex;
  for (const char byte : bytes) hex += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return hex;
}

}  // namespace hone::hub
