#pragma once

#include <nlohmann/json.hpp>

#include <cstdlib>
#include <string>
#include <vector>

#include "hone/base/error.h"
#include "hone/base/json.h"

namespace hone::hub {

// A service's JSON answer. What is absent or of another type is empty or zero, which is also how
// these services leave out a default. No error quotes the text, since it may hold a secret.
class Fields {
 public:
  explicit Fields(const std::string& text) {
    try {
      value_ = parse_json(text, "");
    } catch (const InputError&) {
      value_ = nullptr;
    }
  }

  bool is_object() const { return value_.is_object(); }

  std::string text(const char* key) const {
    return value_.contains(key) && value_[key].is_string() ? value_[key].get<std::string>() : "";
  }

  // Numbers of 64 bits come as text.
  int64_t number(const char* key) const {
    if (value_.contains(key) && value_[key].is_number_integer()) return value_[key];
    return std::strtoll(text(key).c_str(), nullptr, 10);
  }

  std::vector<Fields> list(const char* key) const {
    std::vector<Fields> items;
    if (!value_.contains(key) || !value_[key].is_array()) return items;
    for (const Json& item : value_[key]) items.emplace_back("{}").value_ = item;
    return items;
  }

 private:
  Json value_;
};

}  // namespace hone::hub
