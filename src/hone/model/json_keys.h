#pragma once

#include <nlohmann/json.hpp>

#include <set>
#include <string>
#include <vector>

#include "hone/base/json.h"

namespace hone::model {

// Typed access to a JSON object that another program wrote, which remembers the keys asked for.
// A key that is absent or null gives the fallback; one of the wrong type is an InputError.
class JsonKeys {
 public:
  JsonKeys(Json object, std::string origin);

  bool has(const std::string& key) const { return object_.contains(key); }  // Even as null.
  bool is_set(const std::string& key) { return !value(key).empty() && value(key) != false; }
  const Json& value(const std::string& key);
  int64_t size(const std::string& key, int64_t fallback, int64_t most = int64_t{1} << 24);
  double number(const std::string& key, double fallback);  // Never negative.
  bool flag(const std::string& key, bool fallback);
  std::string text(const std::string& key, const std::string& fallback);
  std::vector<double> numbers(const std::string& key, int64_t count);  // Required.
  JsonKeys section(const std::string& key);

  // Marks keys that have no bearing on the result.
  void skip(const std::vector<std::string>& keys);

  std::vector<std::string> unread() const;
  void refuse_unread() const;
  [[noreturn]] void refuse(const std::string& key, std::string_view problem) const;

 private:
  Json object_;
  std::string origin_;
  std::set<std::string> read_;
};

}  // namespace hone::model
