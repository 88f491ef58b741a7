#include "hone/base/hash.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "hone/base/files.h"

namespace hone {

Hasher::Hasher() : state_(XXH3_createState(), [](XXH3_state_t* state) { XXH3_freeState(state); }) {
  XXH3_128bits_reset(state_.get());
}

Hasher& Hasher::add(std::string_view bytes) {
  XXH3_128bits_update(state_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Hasher::hex() const {
  const XXH128_hash_t digest = XXH3_128bits_digest(state_.get());
  return fmt::format("{:016x}{:016x}", digest.high64, digest.low64);
}

std::string hash_content(const MappedFile& file) {
  constexpr size_t kBlockBytes = size_t{1} << 20;
  Hasher hasher;
  for (size_t done = 0; done < file.bytes().size(); done += kBlockBytes) {
    const std::string_view block = file.bytes().substr(done, kBlockBytes);
    hasher.add(block);
    file.evict(block);
  }
  return hasher.hex();
}

}  // namespace hone
