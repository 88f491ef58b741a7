#include "hone/tasks/rewards/cell_values.h"

#include "hone/base/strings.h"
#include "hone/data/paths.h"
#include "hone/data/readers/cells.h"

namespace hone::tasks {
namespace {

bool is_from_table(const data::Prompt& prompt) {
  const std::string format = format_extension(prompt.origin.substr(0, prompt.origin.rfind(':')));
  return format == ".csv" || format == ".tsv" || format == ".xlsx" || format == ".xlsm";
}

// Nothing for a text, as 007 is.
std::optional<Json> value_in_cell(std::string_view cell) {
  const std::string word = lowercase(trim(cell));
  if (word.empty()) return Json();
  if (word == "true" || word == "false") return Json(word == "true");
  if (auto list = data::parse_list_cell(cell)) return list;
  if (word.find_first_not_of("+-.0123456789e") != std::string::npos) return std::nullopt;
  Json number = Json::parse(word, nullptr, /*allow_exceptions=*/false);
  // A whole number beyond 64 bits would lose digits.
  const bool is_whole = word.find_first_of(".e") == std::string::npos;
  if (is_whole ? !number.is_number_integer() : !number.is_number()) return std::nullopt;
  return number;
}

}  // namespace

CellValues::CellValues(const config::Data& data) {
  for (const auto& [name, source] : data.derive) is_text_[name] = true;
  for (const config::Source& source : data.train) {
    for (const auto& [name, text] : source.derive) is_text_[name] = true;
  }
}

void CellValues::look_at(const data::Prompt& prompt) {
  if (!is_from_table(prompt)) return;
  for (const auto& [name, cell] : prompt.columns.items()) {
    bool& is_text = is_text_[name];
    is_text = is_text || (cell.is_string() && !value_in_cell(cell.get<std::string>()));
  }
}

data::Prompt CellValues::with_values(data::Prompt prompt) const {
  if (!is_from_table(prompt)) return prompt;
  for (const auto& [name, is_text] : is_text_) {
    const auto cell = prompt.columns.find(name);
    if (is_text || cell == prompt.columns.end() || !cell->is_string()) continue;
    *cell = value_in_cell(cell->get<std::string>()).value_or(*cell);
  }
  return prompt;
}

}  // namespace hone::tasks
