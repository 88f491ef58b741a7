#include "hone/model/architecture.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "hone/model/families.h"

namespace hone::model {
namespace {

const Family& find_family(JsonKeys& keys) {
  const std::string type = keys.text("model_type", "");
  const auto family = std::ranges::find(families(), type, &Family::model_type);
  if (family != families().end()) return *family;
  keys.refuse(
      "model_type",
      fmt::format("{}; use a model of one of these types: {}",
                  type.empty() ? "missing" : fmt::format("`{}` is not supported", type),
                  fmt::join(families() | std::views::transform(&Family::model_type), ", ")));
}

}  // namespace

Architecture read_architecture(const Json& config, const std::string& origin, UnknownKeys unknown) {
  JsonKeys keys(config, origin);
  const Family& family = find_family(keys);
  if (!keys.value("quantization_config").is_null()) {
    keys.refuse("quantization_config", "quantised weights are not supported; use the plain model");
  }
  Architecture architecture = family.read(keys);
  architecture.init_deviation = keys.number("initializer_range", 0.02);
  keys.skip({"architectures", "bos_token_id", "eos_token_id", "pad_token_id", "dtype",
             "torch_dtype", "transformers_version", "use_cache", "_name_or_path"});
  if (unknown == UnknownKeys::kRefuse) keys.refuse_unread();
  architecture.config = config;
  architecture.config["architectures"] = Json::array({family.class_name});
  return architecture;
}

}  // namespace hone::model
