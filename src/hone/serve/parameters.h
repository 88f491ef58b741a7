#pragma once

#include <nlohmann/json.hpp>

#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/json.h"

namespace hone::serve {

// The JSON object of a request, read key by key. A null counts as absent, and every fault is an
// ApiError. Names must be literals.
class Parameters {
 public:
  explicit Parameters(std::string_view body);

  const Json* find(const char* name);
  const Json& require(const char* name);
  std::optional<double> number(const char* name, double lowest, double highest);
  std::optional<int64_t> integer(const char* name, int64_t lowest, int64_t highest);
  bool flag(const char* name);
  const Json* object(const char* name);

  // For what is not supported, though clients send the values that ask for nothing. Those are
  // given as a JSON list.
  void allow_only(const char* name, std::string_view harmless = "[]");
  // For what cannot change an answer.
  void ignore(std::initializer_list<const char*> names);
  // Refuses any key that none of the above was asked for.
  void refuse_the_rest() const;

 private:
  Json body_;
  std::vector<std::string> known_;
};

}  // namespace hone::serve
