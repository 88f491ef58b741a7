#include "hone/model/json_keys.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"

namespace hone::model {

JsonKeys::JsonKeys(Json object, std::string origin)
    : object_(std::move(object)), origin_(std::move(origin)) {}

const Json& JsonKeys::value(const std::string& key) {
  static const Json absent;
  read_.insert(key);
  const auto entry = object_.find(key);
  return entry == object_.end() ? absent : *entry;
}

int64_t JsonKeys::size(const std::string& key, int64_t fallback, int64_t most) {
  const Json& found = value(key);
  if (found.is_null()) return fallback;
  if (!found.is_number_integer() || found < 1 || found > most) {
    refuse(key, fmt::format("is {}; use a whole number from 1 to {}", dump_json(found), most));
  }
  return found;
}

double JsonKeys::number(const std::string& key, double fallback) {
  const Json& found = value(key);
  if (found.is_null()) return fallback;
  if (!found.is_number() || found < 0) {
    refuse(key, fmt::format("is {}; use a number that is not negative", dump_json(found)));
  }
  return found;
}

bool JsonKeys::flag(const std::string& key, bool fallback) {
  const Json& found = value(key);
  if (found.is_null()) return fallback;
  if (!found.is_boolean()) refuse(key, fmt::format("is {}; use true or false", dump_json(found)));
  return found;
}

std::string JsonKeys::text(const std::string& key, const std::string& fallback) {
  const Json& found = value(key);
  if (found.is_null()) return fallback;
  if (!found.is_string()) refuse(key, fmt::format("is {}; use a string", dump_json(found)));
  return found;
}

std::vector<double> JsonKeys::numbers(const std::string& key, int64_t count) {
  const Json& found = value(key);
  if (!found.is_array() || std::ssize(found) != count ||
      !std::ranges::all_of(found, &Json::is_number)) {
    refuse(key, fmt::format("use a list of {} numbers", count));
  }
  return found;
}

JsonKeys JsonKeys::section(const std::string& key) {
  const Json& found = value(key);
  if (!found.is_null() && !found.is_object()) {
    refuse(key, fmt::format("is {}; use a map", dump_json(found)));
  }
  return {found.is_null() ? Json::object() : found, fmt::format("{}: {}", origin_, key)};
}

void JsonKeys::skip(const std::vector<std::string>& keys) {
  read_.insert(keys.begin(), keys.end());
}

std::vector<std::string> JsonKeys::unread() const {
  std::vector<std::string> keys;
  for (const auto& entry : object_.items()) {
    if (!read_.contains(entry.key())) keys.push_back(entry.key());
  }
  return keys;
}

void JsonKeys::refuse_unread() const {
  const std::vector<std::string> keys = unread();
  if (keys.empty()) return;
  const auto near = nearest(keys[0], std::vector(read_.begin(), read_.end()));
  refuse(keys[0], near ? fmt::format("unknown key; did you mean `{}`?", *near)
                       : "unknown key for this model_type; remove it");
}

void JsonKeys::refuse(const std::string& key, std::string_view problem) const {
  throw InputError("{}: {}: {}", origin_, key, problem);
}

}  // namespace hone::model
