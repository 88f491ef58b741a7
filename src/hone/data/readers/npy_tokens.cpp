#include <charconv>
#include <optional>
#include <vector>

#include "hone/base/strings.h"
#include "hone/data/readers/byte_stream.h"
#include "hone/data/readers/formats.h"
#include "hone/data/readers/mapped_tokens.h"

// A .npy file is a magic string, two bytes of version, the header's length, the header, which is
// a Python dict such as {'descr': '<u2', 'fortran_order': False, 'shape': (8, 128), }, and the
// data.
namespace hone::data {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxHeaderBytes = size_t{1} << 16;

// The header's text from the value of `key` onwards.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  return colon == std::string_view::npos ? "" : trim(header.substr(colon + 1));
}

std::optional<std::vector<int64_t>> parse_shape(std::string_view text) {
  if (!text.starts_with('(')) return std::nullopt;
  text = trim(text.substr(1));
  std::vector<int64_t> shape;
  while (!text.starts_with(')')) {
    int64_t size = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
    if (error != std::errc() || size < 0) return std::nullopt;
    shape.push_back(size);
    text = trim({end, text.end()});
    if (text.starts_with(',')) text = trim(text.substr(1));
  }
  return shape;
}

// From a type such as '<u2', with its quotes.
std::optional<ArrayLayout> parse_type(std::string_view text) {
  const auto is = [&](size_t at, std::string_view any) {
    return any.find(text[at]) != std::string_view::npos;
  };
  if (text.size() < 5 || !is(1, "<>|=") || !is(2, "iu") || !is(3, "1248") || text[4] != text[0]) {
    return std::nullopt;
  }
  return ArrayLayout{
      .item_bytes = text[3] - '0', .is_signed = text[2] == 'i', .big_endian = text[1] == '>'};
}

}  // namespace

std::unique_ptr<TokenFile> open_npy(const fs::path& path) {
  const std::string head = read_head(path, kMaxHeaderBytes);
  if (!head.starts_with(kMagic)) {
    throw InputError(
        "{}: has no NumPy header; write it with numpy.save, or name raw ids .u16.bin "
        "or .u32.bin",
        path.string());
  }
  const auto damaged = [&] {
    return InputError("{}: the NumPy header is damaged; copy or write the file again",
                      path.string());
  };
  constexpr size_t kLengthAt = kMagic.size() + 2;
  const int version = head.size() > kLengthAt ? head[kMagic.size()] : 0;
  const size_t start = kLengthAt + (version == 1 ? 2 : 4);
  if (version < 1 || version > 3 || head.size() < start) throw damaged();
  size_t length = 0;
  for (size_t at = start; at-- > kLengthAt;) length = length << 8 | static_cast<uint8_t>(head[at]);
  if (start + length > head.size()) throw damaged();

  const std::string_view header = std::string_view(head).substr(start, length);
  const std::string_view type = value_of(header, "descr");
  const std::string_view order = value_of(header, "fortran_order");
  const auto shape = parse_shape(value_of(header, "shape"));
  const bool column_major = order.starts_with("True");
  if (type.empty() || !shape || !(column_major || order.starts_with("False"))) throw damaged();

  std::optional<ArrayLayout> layout = parse_type(type);
  if (!layout) {
    throw InputError("{}: holds {:?} values, not integers; save the ids with an integer dtype",
                     path.string(), type.substr(1, type.find(type[0], 1) - 1).substr(0, 20));
  }
  if (shape->size() != 1 && shape->size() != 2) {
    throw InputError("{}: the array has {} dimensions; save [tokens] or [rows, length]",
                     path.string(), shape->size());
  }
  layout->offset = start + length;
  layout->size = shape->front();
  if (shape->size() == 2) layout->row_length = shape->back();
  layout->column_major = column_major;
  return map_tokens(path, *layout);
}

}  // namespace hone::data
