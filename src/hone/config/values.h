#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

// What a key can hold, beside bool, int64_t, double, std::string, std::optional, std::vector,
// std::array and structs that have describe().
namespace hone::config {

using Names = std::vector<std::string>;

// The word `auto`, which leaves it empty, or a T.
template <class T>
struct Auto : std::optional<T> {
  using std::optional<T>::optional;
};

// A map whose keys the user chooses, in the order written.
template <class T>
using Named = std::vector<std::pair<std::string, T>>;

// A map that the config layer does not look into, as JSON text.
struct RawJson {
  std::string text = "{}";
  std::string origin;  // Where it was written, for messages: "tune.yaml:12".

  bool operator==(const RawJson& other) const { return text == other.text; }
};

// An enum that counts from 0 is a choice of words once `Names names_of(Enum)` stands beside it.
template <class Enum>
std::string name_of(Enum value) {
  return names_of(value).at(static_cast<size_t>(value));
}

}  // namespace hone::config
