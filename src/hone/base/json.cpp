#include "hone/base/json.h"

#include <nlohmann/json.hpp>

#include "hone/base/error.h"

namespace hone {

Json parse_json(std::string_view text, std::string_view origin) {
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth > kMaxJsonDepth) {
      throw InputError("{}: nested more than {} levels deep", origin, kMaxJsonDepth);
    }
    return true;
  };
  try {
    return Json::parse(text, limit_depth);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    const std::string_view cause = message.substr(message.find("] ") + 2);
    throw InputError("{}: not valid JSON: {:.200}", origin, cause);
  }
}

Json read_json_object(const fs::path& path) {
  constexpr size_t kMaxBytes = size_t{64} << 20;
  Json value = parse_json(read_file(path, kMaxBytes), path.string());
  if (!value.is_object()) {
    throw InputError("{}: holds a JSON {} where an object is needed", path.string(),
                     value.type_name());
  }
  return value;
}

std::string dump_json(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void write_json(const fs::path& path, const Json& value) {
  write_file_atomically(path, dump_json(value, 2) + "\n");
}

}  // namespace hone
