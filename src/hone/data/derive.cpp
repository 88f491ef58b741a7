#include "hone/data/derive.h"

#include <nlohmann/json.hpp>

#include "hone/base/error.h"
#include "hone/text/jinja/parser.h"
#include "hone/text/jinja/render.h"

namespace hone::data {
namespace {

namespace jinja = text::jinja;

class DerivedRows final : public RowReader {
 public:
  DerivedRows(fs::path file, const config::Named<std::string>& templates) : file_(std::move(file)) {
    for (const auto& [column, source] : templates) {
      try {
        programs_.emplace_back(column, jinja::parse(source));
      } catch (const InputError& error) {
        throw InputError("data.derive.{}: {}; correct the template", column, error.what());
      }
    }
    rows_ = open_rows(file_);
  }

  bool next(Row& row) override {
    if (!rows_->next(row)) return false;
    if (!row.value.is_object()) return true;
    Json derived = Json::object();
    jinja::Variables variables;
    for (const auto& [name, value] : row.value.get_ref<const Json::object_t&>())
      variables.emplace_back(name, jinja::Value::from_json(value));
    for (const auto& [column, program] : programs_) {
      try {
        std::string text = jinja::render(program, variables, 0).text;
        if (!text.empty()) derived[column] = std::move(text);
      } catch (const InputError& error) {
        throw InputError("{}: data.derive.{}, {}", locate(file_, row.line), column, error.what());
      }
    }
    row.value.update(derived);
    return true;
  }

 private:
  fs::path file_;
  config::Named<jinja::Block> programs_;
  std::unique_ptr<RowReader> rows_;
};

}  // namespace

std::unique_ptr<RowReader> open_derived_rows(const fs::path& file, const Settings& settings) {
  if (settings.derive.empty()) return open_rows(file, settings.named_columns());
  return std::make_unique<DerivedRows>(file, settings.derive);
}

}  // namespace hone::data
