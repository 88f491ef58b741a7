#include "hone/base/python_helper.h"

#include <nlohmann/json.hpp>

#include "hone/base/python_command.h"
#include "hone/base/strings.h"

namespace hone {
namespace {

constexpr const char* kRunner =
#include "hone/base/python_helper.py.inc"
    ;

}  // namespace

PythonHelper::PythonHelper(std::string_view script, std::string_view packages)
    : script_(script), packages_(packages) {}

std::string PythonHelper::interpreter() { return environment("HONE_PYTHON").value_or("python3"); }

Json PythonHelper::ask(const Json& request, const std::string& origin, double seconds,
                       bool ends_at_signal) {
  const std::string python = interpreter();
  const std::string remedy = fmt::format(
      "run `{} -m pip install {}`, or name another Python in HONE_PYTHON", python, packages_);
  try {
    if (!worker_) {
      std::vector<std::string> command = python_command(python, kRunner);
      command.push_back(script_);
      worker_.emplace(command);
    }
  } catch (const InputError& error) {
    throw InputError("{}: this needs Python, but hone {}; install Python, and {}", origin,
                     error.what(), remedy);
  }
  Json answer;
  try {
    answer = parse_json(worker_->ask(dump_json(request), seconds, ends_at_signal), origin);
  } catch (const Worker::Lost& lost) {
    worker_.reset();
    throw Error("{}: Python has stopped: {}", origin, lost.what());
  }
  if (answer.contains("missing")) {
    throw InputError("{}: this needs Python's module {}; {}", origin,
                     answer["missing"].get<std::string>(), remedy);
  }
  if (answer.contains("error"))
    throw InputError("{}: {}", origin, answer["error"].get<std::string>());
  return std::move(answer.at("result"));
}

}  // namespace hone
