#include "hone/data/readers/csv_header.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <tuple>

#include "hone/base/strings.h"
#include "hone/data/readers/columns.h"

namespace hone::data {
namespace {

constexpr int kMaxTitleRows = 20;
constexpr char kNoSeparator = '\r';  // Decoded text never holds one.

constexpr auto kUsualNames = std::to_array<std::string_view>(
    {"text",   "content",  "document",  "prompt",     "instruction", "question",
     "query",  "problem",  "input",     "completion", "output",      "response",
     "answer", "solution", "target",    "system",     "messages",    "conversations",
     "chosen", "rejected", "input_ids", "labels"});

struct Candidate {
  CsvHeader header;
  size_t known = 0;  // Cells that are the name of a column we look for.
  size_t width = 0;  // Cells that are not blank.
  size_t cells = 0;
};

bool is_padded(const CsvRecord& record) {
  return record.cells.size() > 1 &&
         std::all_of(record.cells.begin() + 1, record.cells.end(),
                     [](const std::string& cell) { return cell.empty() || cell[0] == ' '; }) &&
         !record.cells[1].empty();
}

// The header is the first record. A later one takes its place only if it has more known names
// and what stands above it looks like a title: narrower, a # comment, or set off by a blank row.
std::optional<Candidate> find_with(std::string_view text, size_t offset, char separator,
                                   const std::set<std::string>& names) {
  std::optional<Candidate> best;
  size_t widest_above = 0;
  bool after_blank = false;
  for (int row = 0; row <= kMaxTitleRows && offset < text.size();) {
    const CsvDialect dialect{separator,
                             is_padded(parse_csv_record(text.substr(offset), {separator}))};
    const CsvRecord record = parse_csv_record(text.substr(offset), dialect);
    if (record.status != CsvRecord::Status::kWhole) break;
    const size_t width = record.filled();
    const size_t known = std::ranges::count_if(record.cells, [&](const std::string& cell) {
      return names.contains(column_key(trim_name(cell)));
    });
    const auto displaces = [&](const Candidate& above) {
      // A lone `text` is the header of one column, whose cells may hold any separator.
      const bool is_table = above.known > 0 && above.cells != record.cells.size();
      return known > above.known && (after_blank || (width > widest_above && !is_table));
    };
    if (width > 0 && (!best || displaces(*best))) {
      best = {{dialect, offset, best.has_value()}, known, width, record.cells.size()};
    }
    if (!record.cells[0].starts_with('#')) widest_above = std::max(widest_above, width);
    after_blank = width == 0;
    offset += record.length;
    if (best) ++row;
  }
  return best;
}

// Excel's first line, such as "sep=;".
std::optional<char> stated_separator(std::string_view line) {
  if (line.starts_with('"')) line.remove_prefix(1);
  if (line.size() < 5 || lowercase(line.substr(0, 4)) != "sep=") return std::nullopt;
  const bool alone = line.find_first_not_of("\",;\t ", 5) == std::string_view::npos;
  return alone ? std::optional(line[4]) : std::nullopt;
}

}  // namespace

CsvHeader find_csv_header(std::string_view text, char separator,
                          std::span<const std::string> wanted) {
  std::set<std::string> names(kUsualNames.begin(), kUsualNames.end());
  for (const std::string& name : wanted) names.insert(column_key(name));

  std::string separators = {separator, ',', ';', '\t', '|'};
  size_t offset = 0;
  const std::string_view first_line = text.substr(0, text.find('\n'));
  const std::optional<char> stated = stated_separator(first_line);
  if (stated) {
    separators = *stated;
    offset = std::min(first_line.size() + 1, text.size());
  }
  Candidate best{{{separators[0]}, offset}};
  for (const char tried : separators) {
    const auto found = find_with(text, offset, tried, names);
    if (found && std::tie(found->known, found->width) > std::tie(best.known, best.width)) {
      best = *found;
    }
  }
  // Where Excel separates with semicolons, it leaves the commas of a lone column unquoted.
  if (!stated && separator == ',' && best.cells == 1 && best.known == 1) {
    best.header.dialect.separator = kNoSeparator;
  }
  return best.header;
}

std::string_view trim_name(std::string_view cell) {
  for (size_t before = 0; before != cell.size();) {
    before = cell.size();
    cell = trim(cell);
    for (const std::string_view blank : {"\u00A0", "\u200B", "\uFEFF"}) {
      if (cell.starts_with(blank)) cell.remove_prefix(blank.size());
      if (cell.ends_with(blank)) cell.remove_suffix(blank.size());
    }
  }
  return cell;
}

}  // namespace hone::data
