#include <nlohmann/json.hpp>

#include "hone/base/error.h"
#include "hone/cli/commands.h"
#include "hone/config/load.h"
#include "hone/dialects/load.h"

namespace hone::cli {

void hone_schema(const SchemaArguments& arguments) {
  if (arguments.dialects) {
    fmt::print("{}", dialects::dialect_page());
  } else if (arguments.markdown) {
    fmt::print("{}", config::reference_page());
  } else {
    fmt::print("{}\n", dump_json(config::json_schema(), 2));
  }
}

}  // namespace hone::cli
