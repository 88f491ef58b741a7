#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "hone/base/json.h"
#include "hone/base/worker.h"

namespace hone {

// One of hone's own Python scripts, for a format whose library has no other interface. It runs in
// the interpreter that HONE_PYTHON names, or else in python3.
class PythonHelper {
 public:
  // `packages` are what pip must install for it.
  PythonHelper(std::string_view script, std::string_view packages);

  // What the script's answer() makes of the request. Whatever it raises is an InputError that
  // starts with `origin`.
  Json ask(const Json& request, const std::string& origin);

 private:
  std::string script_, packages_;
  std::optional<Worker> worker_;
};

}  // namespace hone
