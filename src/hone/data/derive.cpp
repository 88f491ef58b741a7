#include "hone/data/derive.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/data/columns.h"
#include "hone/text/jinja/parser.h"
#include "hone/text/jinja/render.h"

namespace hone::data {
namespace {

namespace jinja = text::jinja;

// Jinja prints an unknown name as nothing, so a misspelt column would pass unnoticed.
std::vector<std::string> printed_names(const jinja::Block& program) {
  using enum jinja::Expression::Kind;
  std::vector<std::string> names;
  for (const jinja::Statement& statement : program) {
    // From here on, a name may be the template's own.
    if (statement.kind != jinja::Statement::Kind::kOutput) break;
    const jinja::Expression* value = statement.expressions.data();
    while (value->kind == kAttribute || value->kind == kItem ||
           (value->kind == kFilter && value->text != "default" && value->text != "d")) {
      value = value->operands.data();
    }
    if (value->kind == kVariable) names.push_back(value->text);
  }
  return names;
}

class DerivedRows final : public RowReader {
 public:
  DerivedRows(fs::path file, const Settings& settings)
      : file_(std::move(file)),
        derivation_(settings),
        rows_(open_rows(
            file_, settings.derive.empty() ? settings.named_columns() : derivation_.columns_read(),
            settings.encoding)) {}

  bool next(Row& row) override {
    if (!rows_->next(row)) return false;
    try {
      derivation_.apply(row.value);
    } catch (const InputError& error) {
      throw InputError("{}: {}", locate(file_, row.line), error.what());
    }
    return true;
  }

 private:
  fs::path file_;
  Derivation derivation_;
  std::unique_ptr<RowReader> rows_;
};

}  // namespace

Derivation::Derivation(const Settings& settings)
    : selected_(settings.select_columns), is_after_training_(settings.is_after_training) {
  if (!selected_.empty())
    std::ranges::move(settings.named_columns(), std::back_inserter(selected_));
  for (const auto& [column, source] : settings.derive) {
    try {
      Template& made = templates_.emplace_back(column, jinja::parse(source));
      made.printed = printed_names(made.program);
      made.is_prompt = is_prompt_column(column, settings.columns);
      made.is_answer = is_answer_column(column, settings.columns);
    } catch (const InputError& error) {
      throw InputError("data.derive.{}: {}; correct the template", column, error.what());
    }
  }
}

std::vector<std::string> Derivation::columns_read() const {
  std::vector<std::string> names;
  for (const Template& it : templates_)
    names.insert(names.end(), it.printed.begin(), it.printed.end());
  return names;
}

std::optional<Json> Derivation::derive(const Template& source, const Json& row,
                                       const jinja::Variables& variables) {
  std::string text = jinja::render(source.program, variables, 0).text;
  bool has_value = source.printed.empty();
  for (const std::string& name : source.printed) {
    if (row.contains(name)) {
      has_value |= Column{name, &row[name]}.is_filled();
      continue;
    }
    const auto near = nearest(name, filled_columns(row));
    if (text.empty() && !near) continue;
    throw InputError("no column `{0}`; {1}", name,
                     near ? fmt::format("did you mean `{}`?", *near)
                          : fmt::format("add it, or write `{} | default('')`", name));
  }
  if (text.empty()) return std::nullopt;
  // Words around an empty answer are no answer.
  const bool is_plain = std::ranges::all_of(source.program, [](const jinja::Statement& it) {
    return it.kind == jinja::Statement::Kind::kOutput;
  });
  return Json(source.is_answer && is_plain && !has_value ? "" : std::move(text));
}

std::string Derivation::frame(const std::string& prompt) const {
  constexpr std::string_view kMark = "7531902468";
  const auto source = std::ranges::find_if(templates_, &Template::is_prompt);
  if (source == templates_.end() || source->printed.size() != 1) return prompt;
  std::string text;
  try {
    text =
        jinja::render(source->program, {{source->printed[0], jinja::Value::borrow(kMark)}}, 0).text;
  } catch (const InputError&) {
    return prompt;  // The column holds more than text.
  }
  const size_t at = text.find(kMark);
  if (at == std::string::npos) return prompt;
  const bool is_framed =
      prompt.starts_with(text.substr(0, at)) && prompt.ends_with(text.substr(at + kMark.size()));
  return is_framed ? prompt : text.replace(at, kMark.size(), prompt);
}

Json Derivation::selection_of(const Json& row) const {
  Json kept = Json::object();
  for (const std::string& name : selected_) {
    if (const Json* cell = find_column(row, name)) {
      kept[name] = *cell;
    } else if (std::ranges::count(templates_, name, &Template::column) == 0) {
      // Only some rows may have it, but a misspelt name would hide a column unnoticed.
      const auto near = nearest(name, filled_columns(row));
      if (near && std::ranges::count(selected_, *near) == 0)
        throw InputError("no column `{}`, which the config selects; did you mean `{}`?", name,
                         *near);
    }
  }
  return kept;
}

void Derivation::apply(Json& row) const {
  if (!row.is_object()) return;
  jinja::Variables variables;
  // A null is an empty cell, which Jinja would print as `None`.
  for (const auto& [name, value] : row.get_ref<const Json::object_t&>())
    variables.emplace_back(
        name, value.is_null() ? jinja::Value::borrow("") : jinja::Value::from_json(value));
  Json derived = Json::object();
  for (const Template& source : templates_) {
    try {
      if (auto cell = derive(source, row, variables)) derived[source.column] = *std::move(cell);
    } catch (const InputError& error) {
      // Rows to be answered lack the answer's columns, or hold the prompt ready.
      if (!is_after_training_ || (source.column == "system" && !row.contains("system")))
        throw InputError("data.derive.{}, {}", source.column, error.what());
    }
  }
  if (!selected_.empty()) row = selection_of(row);
  row.update(derived);
}

std::unique_ptr<RowReader> open_derived_rows(const fs::path& file, const Settings& settings) {
  if (settings.derive.empty() && settings.select_columns.empty())
    return open_rows(file, settings.named_columns(), settings.encoding);
  return std::make_unique<DerivedRows>(file, settings);
}

}  // namespace hone::data
