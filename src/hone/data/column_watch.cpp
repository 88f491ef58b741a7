#include "hone/data/column_watch.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/data/derive.h"
#include "hone/data/paths.h"

namespace hone::data {
namespace {

constexpr int kRowsAhead = 200;
// Bounds for files in which every row has other columns.
constexpr size_t kMostShapes = 64;
constexpr size_t kMostRemembered = 4096;
constexpr size_t kMostReported = 64;

bool lists(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

void note(std::vector<std::string>& names, const std::string& name) {
  const std::string shown = name.substr(0, 200);
  if (names.size() < kMostReported && !lists(names, shown)) names.push_back(shown);
}

}  // namespace

std::string ColumnUse::describe() const {
  std::string text = fmt::format("{}", fmt::join(chosen, ", "));
  if (unread.empty()) return text;
  return text + (chosen.empty() ? "" : "; ") + "not read: " + quote_names(unread);
}

void ColumnWatch::open(const fs::path& file) {
  seen_.clear();
  shapes_.clear();
  if (is_text_file(file)) return;
  ColumnWatch ahead(settings_);
  try {
    const auto rows = open_derived_rows(file, settings_);
    Row row;
    for (int count = 0; count < kRowsAhead && rows->next(row); ++count) ahead.learn(row.value);
  } catch (const InputError&) {
    return;  // The fault is met again in its place among the rows.
  }
  shapes_ = std::move(ahead.shapes_);
}

void ColumnWatch::see(Json& row) {
  if (!row.is_object()) return;
  for (const Shape& shape : shapes_) keep_form(row, shape);
  learn(row);
}

std::vector<Layout> ColumnWatch::layouts_of(const Json& row) const {
  try {
    if (settings_.has_labels())
      return {find_labelled_layout(row, settings_.columns, settings_.chat)};
    if (settings_.kind != RowKind::kPairs)
      return {find_layout(row, settings_.columns, settings_.chat)};
    auto [chosen, rejected] = find_preference_layouts(row, settings_.columns, settings_.chat);
    if (settings_.is_for_reward_model) chosen.margin = find_margin(row);
    return {chosen, rejected};
  } catch (const InputError&) {
    return {};
  }
}

void ColumnWatch::learn(const Json& row) {
  if (!row.is_object()) return;
  const std::vector<std::string> filled = filled_columns(row);
  if (seen_.size() == kMostRemembered) seen_.clear();
  if (!seen_.insert(filled).second) return;
  const std::vector<Layout> layouts = layouts_of(row);
  if (layouts.empty()) return;
  Shape shape;
  for (const std::string& name : filled) {
    if (std::ranges::any_of(layouts, [&](const Layout& it) { return it.reads(name); })) continue;
    shape.unread.push_back(name);
    note(use_.unread, name);
  }
  use_.has_tools |= static_cast<bool>(layouts[0].tools);
  if (settings_.kind == RowKind::kPairs) return;
  for (const auto& [role, column] : layouts[0].main_columns()) {
    if (!column.is_filled()) return;
    shape.main.emplace_back(column.name);
    if (column.name != role) note(use_.chosen, fmt::format("{} from `{}`", role, column.name));
  }
  if (!shape.unread.empty() && shapes_.size() < kMostShapes) shapes_.push_back(std::move(shape));
}

void ColumnWatch::keep_form(Json& row, const Shape& shape) const {
  size_t present = 0;
  size_t filled = 0;
  for (const std::string& name : shape.main) {
    const auto cell = row.find(name);
    present += cell != row.end() ? 1 : 0;
    filled += cell != row.end() && Column{name, &*cell}.is_filled() ? 1 : 0;
  }
  if (present == 0 || filled == shape.main.size()) return;
  std::vector<std::string> stand_ins;
  for (const Layout& layout : layouts_of(row)) {
    for (const auto& [role, column] : layout.main_columns()) {
      if (lists(shape.unread, column.name)) {
        stand_ins.emplace_back(column.name);
      } else if (!lists(shape.main, column.name)) {
        return;  // It is a row of another form, in a table that holds several.
      }
    }
  }
  for (const std::string& name : stand_ins) row.erase(name);
}

}  // namespace hone::data
