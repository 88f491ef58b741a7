#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "hone/data/readers/byte_stream.h"

namespace hone::data {

// The longest row of a JSON or CSV file.
inline constexpr size_t kMaxRowBytes = size_t{64} << 20;

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// A window that moves through a file and shows it as valid UTF-8 with \n line ends and no
// byte-order mark, however it was saved or compressed.
class TextStream {
 public:
  explicit TextStream(const fs::path& path);

  // Text that is decoded and not yet consumed. It ends at a whole character.
  std::string_view window() const { return std::string_view(text_).substr(start_); }

  // Widens the window to at least `bytes`. False if the file ends first.
  bool fill(size_t bytes);

  // Doubles the window, so that a parser may start over each time and still take linear time.
  // False if it already reached the end of the file.
  bool widen();

  void consume(size_t bytes);

  // The line on which the window starts.
  int64_t line() const { return line_; }

  // "a.csv:12", for the start of the window or an offset into it.
  std::string where(size_t offset = 0) const;

 private:
  struct Encoding {
    int unit_bytes = 1;
    bool big_endian = false;
  };

  void read_block();
  void detect_encoding();
  void transcode();
  void append(std::string_view utf8);
  void validate(size_t first) const;

  std::string name_;
  std::unique_ptr<ByteStream> bytes_;
  Encoding encoding_;
  std::string raw_;  // Read, but not yet decoded.
  std::string text_;
  size_t start_ = 0;
  int64_t line_ = 1;
  bool after_return_ = false;
  bool ended_ = false;
};

int64_t count_lines(std::string_view text);

// The start of the UTF-8 character that holds the byte at `offset`.
size_t character_start(std::string_view text, size_t offset);

// A few characters from the start of `text`, on one line, for a message.
std::string excerpt(std::string_view text);

}  // namespace hone::data
