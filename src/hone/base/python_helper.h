#pragma once

#include <cmath>
#include <optional>
#include <string>
#include <string_view>

#include "hone/base/json.h"
#include "hone/base/worker.h"

namespace hone {

// One of hone's own Python scripts, for a library that has no other interface. It runs in
// the interpreter that HONE_PYTHON names, or else in python3.
class PythonHelper {
 public:
  // `packages` are what pip must install for it.
  PythonHelper(std::string_view script, std::string_view packages);

  static std::string interpreter();

  // What the script's answer() makes of the request. Whatever it raises is an InputError that
  // starts with `origin`. After an Error of another kind, the script starts anew. The last two
  // arguments are Worker::ask()'s.
  Json ask(const Json& request, const std::string& origin, double seconds = INFINITY,
           bool ends_at_signal = true);

 private:
  std::string script_, packages_;
  std::optional<Worker> worker_;
};

}  // namespace hone
