#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "hone/base/error.h"
#include "hone/data/readers/reader.h"

// What the readers of token files share.
namespace hone::data {

// The longest ready row.
inline constexpr int64_t kMaxRowTokens = int64_t{1} << 24;

// A file of either kind, which knows its name and size and checks what is asked of it.
class SizedTokenFile : public TokenFile {
 public:
  bool flat() const final { return flat_; }
  int64_t size() const final { return size_; }

  std::string locate(int64_t index) const final {
    return fmt::format("{}: {} {}", name_, flat_ ? "token" : "row", index + 1);
  }

 protected:
  explicit SizedTokenFile(const fs::path& path) : name_(path.string()) {}

  void set_flat(int64_t ids) {
    flat_ = true;
    size_ = ids;
  }

  void set_rows(int64_t rows, int64_t length) {
    if (length < 1 || length > kMaxRowTokens) {
      throw InputError(
          "{}: has rows of {} tokens, outside the limit of 1 to {}; save one long "
          "stream as a 1-D array",
          name_, length, kMaxRowTokens);
    }
    flat_ = false;
    size_ = rows;
  }

  void require_ids(int64_t first, int64_t count) const {
    require(flat_ && first >= 0 && count >= 0 && first + count <= size_,
            "{}: has no {} ids from {}", name_, count, first);
  }

  void require_row(int64_t index) const {
    require(!flat_ && index >= 0 && index < size_, "{}: has no row {}", name_, index);
  }

  // `index` is that of the token in a flat file, or else of its row.
  template <class Integer>
  int32_t to_id(Integer value, int64_t index) const {
    if (std::cmp_less(value, 0) || !std::in_range<int32_t>(value)) [[unlikely]] {
      throw InputError("{}: {} is not a token id; check the integer type that wrote the file",
                       locate(index), value);
    }
    return static_cast<int32_t>(value);
  }

 private:
  std::string name_;
  bool flat_ = true;
  int64_t size_ = 0;
};

}  // namespace hone::data
