#pragma once

#include <vector>

#include "hone/data/readers/reader.h"
#include "hone/data/settings.h"
#include "hone/text/jinja/render.h"

namespace hone::data {

// The templates of data.derive, and data.select_columns. Errors are without a location.
class Derivation {
 public:
  explicit Derivation(const Settings& settings);

  // Adds their columns to the selected ones. One that gives no text leaves such a column as it is.
  void apply(Json& row) const;
  // If the prompt is derived by putting text around one column, `prompt` within that text, unless
  // it is so already.
  std::string frame(const std::string& prompt) const;
  // Those that every row must have.
  std::vector<std::string> columns_read() const;

 private:
  struct Template {
    std::string column;
    text::jinja::Block program;
    std::vector<std::string> printed;  // The columns that it writes whatever the row.
    bool is_prompt = false;
    bool is_answer = false;
  };

  // Nothing if a row's own cell is to stay.
  static std::optional<Json> derive(const Template& source, const Json& row,
                                    const text::jinja::Variables& variables);

  Json selection_of(const Json& row) const;

  std::vector<Template> templates_;
  std::vector<std::string> selected_;  // If there are none, all are.
  bool is_after_training_;
};

// A file's rows with the columns of data.derive.
std::unique_ptr<RowReader> open_derived_rows(const fs::path& file, const Settings& settings);

}  // namespace hone::data
