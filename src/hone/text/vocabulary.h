#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hone::text {

// Tokens as tokenizer.json spells them, and their ids. Flat, so that it fills in milliseconds.
class Vocabulary {
 public:
  static constexpr int32_t kMaxIds = 1 << 22;

  // Room for `capacity` tokens.
  explicit Vocabulary(size_t capacity = 0);

  void add(std::string_view token, int32_t id);

  std::optional<int32_t> find(std::string_view token) const;
  std::string_view token(int32_t id) const;  // Empty if no token has this id.

  int32_t count() const { return count_; }
  int32_t id_limit() const { return static_cast<int32_t>(places_.size()); }

 private:
  struct Place {
    uint32_t begin = 0;
    uint32_t size = 0;
  };

  size_t slot_of(std::string_view token) const;

  std::string letters_;
  std::vector<Place> places_;   // By id.
  std::vector<int32_t> slots_;  // Open addressing; an id, or -1.
  int32_t count_ = 0;
};

}  // namespace hone::text
