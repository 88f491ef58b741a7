#include <optional>

#include "hone/data/readers/formats.h"
#include "hone/data/readers/json_parser.h"
#include "hone/data/readers/text_stream.h"

namespace hone::data {
namespace {

constexpr size_t kNone = std::string_view::npos;

size_t find_closing_quote(std::string_view text, size_t opening) {
  for (size_t at = text.find('"', opening + 1); at != kNone; at = text.find('"', at + 1)) {
    const size_t backslashes = at - 1 - text.find_last_not_of('\\', at - 1);
    if (backslashes % 2 == 0) return at;
  }
  return kNone;
}

// The length of the object that starts `text`, by its braces alone, if it ends there.
std::optional<size_t> object_length(std::string_view text) {
  int64_t depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      at = find_closing_quote(text, at);
      if (at == kNone) break;
    } else if (text[at] == '{') {
      ++depth;
    } else if (text[at] == '}' && --depth == 0) {
      return at + 1;
    }
  }
  return std::nullopt;
}

// Objects one after another, as in JSON Lines, or in one array. The content tells which.
class JsonRows : public RowReader {
 public:
  explicit JsonRows(const fs::path& path) : stream_(path), in_array_(skip('[')) {}

  bool next(Row& row) override {
    if (!(in_array_ ? find_item() : peek().has_value())) return false;
    if (peek() != '{') fail(R"(a row must be a JSON object such as {"text": "..."})");
    try {
      const std::string_view text = find_object();
      row = {parser_.parse(text), stream_.line()};
      stream_.consume(text.size());
    } catch (const BadJson& fault) {
      const int64_t below = count_lines(stream_.window().substr(0, fault.offset()));
      const bool elsewhere = below > 0 && fault.offset() < stream_.window().size();
      throw InputError("{}: {}{}", stream_.where(),
                       elsewhere ? fmt::format("on line {}, ", stream_.line() + below) : "",
                       fault.what());
    }
    first_ = false;
    return true;
  }

 private:
  // The next character that is not blank. Joining files leaves byte-order marks between rows.
  std::optional<char> peek() {
    while (stream_.fill(1)) {
      const std::string_view text = stream_.window();
      const size_t blanks = text.starts_with(kByteOrderMark) ? kByteOrderMark.size()
                                                             : text.find_first_not_of(" \t\n");
      if (blanks == 0) return text[0];
      stream_.consume(std::min(blanks, text.size()));
    }
    return std::nullopt;
  }

  bool skip(char c) {
    if (peek() != c) return false;
    stream_.consume(1);
    return true;
  }

  // Moves to the array's next item, if there is one.
  bool find_item() {
    const bool separated = first_ || skip(',');
    if (skip(']')) {
      in_array_ = false;
      if (peek()) fail("the file must end after its array of rows");
      return false;
    }
    if (!peek()) {
      throw InputError("{}: the array of rows has no closing `]`; check that the file is whole",
                       stream_.where());
    }
    if (!separated) fail("a comma must separate the rows of an array");
    return true;
  }

  std::string_view find_object() {
    std::optional<size_t> length = object_length(stream_.window().substr(0, kMaxRowBytes));
    while (!length && stream_.window().size() <= kMaxRowBytes && stream_.widen()) {
      length = object_length(stream_.window().substr(0, kMaxRowBytes));
    }
    const std::string_view text = stream_.window();
    if (length) return text.substr(0, *length);
    if (text.size() <= kMaxRowBytes) return text;  // The parser says what is wrong.

    // A lost quote or brace makes a row look endless, and shows early.
    const std::string_view head = text.substr(0, character_start(text, size_t{1} << 20));
    const auto fault = find_syntax_fault(head);
    if (fault && fault->offset() < head.size()) throw BadJson(*fault);
    throw BadJson(0, fmt::format("the row is longer than the limit of {} MiB; split it, or save a "
                                 "long document as a .txt file",
                                 kMaxRowBytes >> 20));
  }

  [[noreturn]] void fail(std::string_view rule) {
    stream_.fill(64);
    throw InputError("{}: found `{}`, but {}; {}", stream_.where(), excerpt(stream_.window()), rule,
                     json_remedy(stream_.window()));
  }

  TextStream stream_;
  JsonParser parser_;
  bool in_array_;
  bool first_ = true;
};

}  // namespace

std::unique_ptr<RowReader> open_json(const fs::path& path) {
  return std::make_unique<JsonRows>(path);
}

}  // namespace hone::data
