#pragma once

#include <map>

#include "hone/data/prompts.h"

namespace hone::tasks {

// A CSV file or a spreadsheet has only text. As in `datasets`, a column of theirs whose cells all
// spell numbers, booleans, lists or maps holds those, so a reward gets what JSON Lines would give.
class CellValues {
 public:
  // A derived column is text in every format.
  explicit CellValues(const config::Data& data);

  void look_at(const data::Prompt& prompt);
  data::Prompt with_values(data::Prompt prompt) const;

 private:
  std::map<std::string, bool> is_text_;  // By column.
};

}  // namespace hone::tasks
