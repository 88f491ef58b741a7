#include "hone/tasks/rewards/structured.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/data/readers/cells.h"

namespace hone::tasks {
namespace {

using Unordered = nlohmann::json;

Unordered unordered(const Json& value) { return Unordered::parse(dump_json(value)); }

std::vector<Unordered> names_and_arguments(const Json& calls) {
  std::vector<Unordered> all;
  for (const Json& entry : calls.is_array() ? calls : Json::array({calls})) {
    const Json& call = entry.contains("function") ? entry["function"] : entry;
    if (!call.contains("name"))
      throw InputError("a right call has no `name`; write {{name, arguments}}");
    Json arguments = call.value("arguments", call.value("parameters", Json::object()));
    if (arguments.is_string()) arguments = parse_json(arguments.get<std::string>(), "`arguments`");
    all.push_back(unordered(Json::array({call["name"], arguments})));
  }
  return all;
}

}  // namespace

double share_of_right_fields(std::string_view text, std::string_view right,
                             const config::Names& names) {
  const Json wanted = data::parse_list_cell(right).value_or(Json());
  if (!wanted.is_object() || wanted.empty())
    throw InputError(
        "the right answer is no JSON object with keys; correct the row, or name another `column`");
  config::Names keys = names;
  for (const auto& [key, value] : wanted.items()) {
    if (names.empty()) keys.push_back(key);
  }
  for (const std::string& key : keys) {
    if (!wanted.contains(key))
      throw InputError("the right answer has no `{:.60}`; check `fields`", key);
  }
  Json given;
  try {
    given = parse_json(text, "the answer");
  } catch (const InputError&) {
    return 0;
  }
  if (!given.is_object()) return 0;
  const double matching = std::ranges::count_if(keys, [&](const std::string& key) {
    return given.contains(key) && unordered(given[key]) == unordered(wanted[key]);
  });
  return matching / keys.size();
}

bool are_same_calls(const Json& calls, const Json& right) {
  return std::ranges::is_permutation(names_and_arguments(calls), names_and_arguments(right));
}

}  // namespace hone::tasks
