#include "hone/data/python_rows.h"

#include <nlohmann/json.hpp>

#include <map>
#include <mutex>

#include "hone/base/python_helper.h"
#include "hone/config/data.h"
#include "hone/hub/own_cache.h"

namespace hone::data {
namespace {

constexpr const char* kScript =
#include "hone/data/python_rows.py.inc"
    ;

}  // namespace

fs::path rows_of_call(const std::string& call) {
  static std::mutex mutex;
  static std::map<std::string, fs::path> known;
  const std::scoped_lock lock(mutex);
  fs::path& file = known[fs::current_path().string() + '\n' + call];
  if (!file.empty() && fs::exists(file)) return file;
  const size_t colon = config::Source::colon_of_call(call);
  const Json request = {{"module", call.substr(0, colon)},
                        {"call", call.substr(colon + 1)},
                        {"folder", hub::folder_in_cache("rows").string()}};
  file = PythonHelper(kScript, "MODULE")
             .ask(request, call.substr(0, call.find('(')))
             .get<std::string>();
  return file;
}

}  // namespace hone::data
