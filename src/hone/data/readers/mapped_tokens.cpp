#include "hone/data/readers/mapped_tokens.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

#include "hone/data/readers/sized_token_file.h"

namespace hone::data {
namespace {

template <class Integer>
class MappedTokens : public SizedTokenFile {
 public:
  MappedTokens(const fs::path& path, const ArrayLayout& layout)
      : SizedTokenFile(path), file_(path), layout_(layout) {
    if (layout.row_length) {
      set_rows(layout.size, *layout.row_length);
    } else {
      set_flat(layout.size);
    }
    items_ = file_.bytes().substr(std::min(layout.offset, file_.bytes().size()));
    const size_t stride = sizeof(Integer) * layout.row_length.value_or(1);
    const auto whole = static_cast<int64_t>(items_.size() / stride);
    if (whole < layout.size) {
      throw InputError("{}: the file ends here, but its header promises {}; copy or write it again",
                       locate(whole), layout.size);
    }
    if (items_.size() > layout.size * stride) {
      throw InputError(
          "{}: {} bytes follow the array that the header describes; save one array "
          "in each file",
          path.string(), items_.size() - layout.size * stride);
    }
  }

  std::vector<int32_t> ids(int64_t first, int64_t count) const override {
    require_ids(first, count);
    std::vector<int32_t> ids(count);
    for (int64_t i = 0; i < count; ++i) ids[i] = to_id(item(first + i), first + i);
    file_.evict(items_.substr(first * sizeof(Integer), count * sizeof(Integer)));
    return ids;
  }

  Example example(int64_t index) const override {
    require_row(index);
    const int64_t length = layout_.row_length.value_or(1);
    std::vector<int32_t> ids(length);
    for (int64_t i = 0; i < length; ++i) {
      ids[i] = to_id(item(layout_.column_major ? i * size() + index : index * length + i), index);
    }
    if (!layout_.column_major) {
      file_.evict(items_.substr(index * length * sizeof(Integer), length * sizeof(Integer)));
    }
    return fully_scored(ids);
  }

 private:
  Integer item(int64_t index) const {
    std::array<char, sizeof(Integer)> bytes{};
    std::memcpy(bytes.data(), items_.data() + index * sizeof(Integer), sizeof(Integer));
    if (layout_.big_endian != (std::endian::native == std::endian::big))
      std::ranges::reverse(bytes);
    return std::bit_cast<Integer>(bytes);
  }

  MappedFile file_;
  ArrayLayout layout_;
  std::string_view items_;
};

template <class Signed>
std::unique_ptr<TokenFile> map_as(const fs::path& path, const ArrayLayout& layout) {
  if (layout.is_signed) return std::make_unique<MappedTokens<Signed>>(path, layout);
  return std::make_unique<MappedTokens<std::make_unsigned_t<Signed>>>(path, layout);
}

}  // namespace

std::unique_ptr<TokenFile> map_tokens(const fs::path& path, const ArrayLayout& layout) {
  if (layout.item_bytes == 1) return map_as<int8_t>(path, layout);
  if (layout.item_bytes == 2) return map_as<int16_t>(path, layout);
  if (layout.item_bytes == 4) return map_as<int32_t>(path, layout);
  require(layout.item_bytes == 8, "no integer type has {} bytes", layout.item_bytes);
  return map_as<int64_t>(path, layout);
}

}  // namespace hone::data
