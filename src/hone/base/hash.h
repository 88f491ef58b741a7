#pragma once

#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace hone {

// XXH3-128 of a stream of bytes: detects damage and names content, but resists no forger.
class Hasher {
 public:
  Hasher();

  Hasher& add(std::string_view bytes);
  std::string hex() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

class MappedFile;

// Leaves none of the file resident.
std::string hash_content(const MappedFile& file);

}  // namespace hone
