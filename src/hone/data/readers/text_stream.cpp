#include "hone/data/readers/text_stream.h"

#include <simdjson.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <utility>

namespace hone::data {
namespace {

using namespace std::string_view_literals;

constexpr size_t kRawBlockBytes = size_t{1} << 18;
constexpr char kDosEndMark = '\x1A';

// The length of the longest start of `text` that is valid UTF-8.
size_t valid_length(std::string_view text) {
  if (simdjson::validate_utf8(text)) return text.size();
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  size_t length = 0;
  utf8proc_int32_t code = 0;
  while (length < text.size()) {
    const auto step = utf8proc_iterate(bytes + length, text.size() - length, &code);
    if (step <= 0) break;
    length += step;
  }
  return length;
}

}  // namespace

TextStream::TextStream(const fs::path& path) : name_(path.string()), bytes_(open_bytes(path)) {
  while (raw_.size() < 4 && !ended_) read_block();
  detect_encoding();
  transcode();
  while (fill(kByteOrderMark.size()) && window().starts_with(kByteOrderMark)) {
    consume(kByteOrderMark.size());
  }
}

bool TextStream::fill(size_t bytes) {
  while (window().size() < bytes && !ended_) {
    text_.erase(0, std::exchange(start_, 0));
    read_block();
    transcode();
  }
  return window().size() >= bytes;
}

bool TextStream::widen() {
  const size_t before = window().size();
  fill(std::max(std::min(2 * before, kMaxRowBytes), before) + 1);
  return window().size() > before;
}

void TextStream::consume(size_t bytes) {
  line_ += count_lines(window().substr(0, bytes));
  start_ += bytes;
}

std::string TextStream::where(size_t offset) const {
  return fmt::format("{}:{}", name_, line_ + count_lines(window().substr(0, offset)));
}

void TextStream::read_block() {
  const size_t kept = raw_.size();
  raw_.resize(kept + kRawBlockBytes);
  try {
    raw_.resize(kept + bytes_->read(std::span(raw_).subspan(kept)));
  } catch (const DamagedStream& damage) {
    throw InputError("{}: {}; download or compress the file again", where(window().size()),
                     damage.what());
  }
  ended_ = raw_.size() == kept;
}

// By the byte-order mark or, without one, by the zeros in the first ASCII characters.
void TextStream::detect_encoding() {
  std::string zeros = raw_.substr(0, 4);
  for (char& c : zeros) c = c == 0 ? '0' : 'x';
  if (raw_.starts_with("\xFF\xFE\0\0"sv) || zeros == "x000") {
    encoding_ = {4, false};
  } else if (raw_.starts_with("\0\0\xFE\xFF"sv) || zeros == "000x") {
    encoding_ = {4, true};
  } else if (raw_.starts_with("\xFF\xFE") || zeros == "x0x0") {
    encoding_ = {2, false};
  } else if (raw_.starts_with("\xFE\xFF") || zeros == "0x0x") {
    encoding_ = {2, true};
  }
}

// Moves whole characters from raw_ to text_. The last one waits until more, or nothing, follows.
void TextStream::transcode() {
  const size_t width = encoding_.unit_bytes;
  if (width == 1) {
    if (ended_ && raw_.ends_with(kDosEndMark)) raw_.pop_back();
    const size_t whole = ended_ ? raw_.size() : character_start(raw_, raw_.size() - 1);
    const size_t first = window().size();
    append(std::string_view(raw_).substr(0, whole));
    raw_.erase(0, whole);
    validate(first);
    return;
  }
  const auto unit = [&](size_t at) {
    uint32_t value = 0;
    for (size_t i = 0; i < width; ++i) {
      value =
          value << 8 | static_cast<uint8_t>(raw_[at + (encoding_.big_endian ? i : width - 1 - i)]);
    }
    return value;
  };
  std::string utf8;
  size_t at = 0;
  bool valid = true;
  for (; at + (ended_ ? width : 4) <= raw_.size(); at += width) {
    uint32_t code = unit(at);
    if (width == 2 && code >> 10 == 0x36 && at + 4 <= raw_.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    valid = utf8proc_codepoint_valid(static_cast<utf8proc_int32_t>(code));
    if (!valid) break;
    std::array<utf8proc_uint8_t, 4> encoded{};
    const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), encoded.data());
    utf8.append(encoded.begin(), encoded.begin() + length);
  }
  append(utf8);
  raw_.erase(0, at);
  if (!valid || (ended_ && !raw_.empty())) {
    throw InputError("{}: broken UTF-{} text; save the file again as UTF-8", where(window().size()),
                     8 * width);
  }
}

// \r\n and \r become \n.
void TextStream::append(std::string_view utf8) {
  while (!utf8.empty()) {
    if (std::exchange(after_return_, false) && utf8.starts_with('\n')) utf8.remove_prefix(1);
    const size_t end = utf8.find('\r');
    text_ += utf8.substr(0, end);
    if (end == std::string_view::npos) return;
    text_ += '\n';
    after_return_ = true;
    utf8.remove_prefix(end + 1);
  }
}

void TextStream::validate(size_t first) const {
  const size_t fault = first + valid_length(window().substr(first));
  if (fault == window().size()) return;
  throw InputError(
      "{}: the byte 0x{:02X} is not UTF-8, so the file is binary, cut short, or in another "
      "encoding such as Windows-1252; save it as UTF-8 (in Excel, \"CSV UTF-8\")",
      where(fault), static_cast<uint8_t>(window()[fault]));
}

int64_t count_lines(std::string_view text) {
  int64_t count = 0;
  for (size_t at = text.find('\n'); at != std::string_view::npos; at = text.find('\n', at + 1)) {
    ++count;
  }
  return count;
}

size_t character_start(std::string_view text, size_t offset) {
  const size_t lowest = offset - std::min<size_t>(offset, 3);
  while (offset > lowest && offset < text.size() && (text[offset] & 0xC0) == 0x80) --offset;
  return offset;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kMaxBytes = 30;
  std::string shown(text.substr(0, std::min(text.find('\n'), character_start(text, kMaxBytes))));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  return shown;
}

}  // namespace hone::data
