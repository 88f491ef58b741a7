#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <vector>

#include "hone/base/files.h"
#include "hone/base/hash.h"

namespace hone::data {

template <class T>
std::string_view bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// A hash of a list of strings and numbers, in which no two lists run together alike.
class Digest {
 public:
  template <class... Parts>
  Digest& add(const Parts&... parts) {
    (add_text(fmt::format("{}", parts)), ...);
    return *this;
  }

  std::string hex() const { return hasher_.hex(); }

 private:
  void add_text(std::string_view text) { hasher_.add(fmt::format("{}:", text.size())).add(text); }

  Hasher hasher_;
};

}  // namespace hone::data
