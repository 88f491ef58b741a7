#include "hone/data/readers/columns.h"

#include "hone/base/strings.h"
#include "hone/data/readers/reader.h"

namespace hone::data {

std::string column_key(std::string_view name) {
  std::string key = lowercase(trim(name));
  std::ranges::replace_if(key, [](char c) { return c == ' ' || c == '-'; }, '_');
  return key;
}

const Json* find_column(const Json& row, std::string_view name) {
  const auto& columns = row.get_ref<const Json::object_t&>();
  for (const auto& [column, value] : columns) {
    if (column == name) return &value;
  }
  const std::string key = column_key(name);
  for (const auto& [column, value] : columns) {
    if (column_key(column) == key) return &value;
  }
  return nullptr;
}

}  // namespace hone::data
