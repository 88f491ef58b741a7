#include <nlohmann/json.hpp>

#include "hone/base/error.h"
#include "hone/cli/commands.h"
#include "hone/config/load.h"

namespace hone::cli {

void hone_schema(const SchemaArguments& arguments) {
  fmt::print("{}", arguments.markdown ? config::reference_page()
                                      : dump_json(config::json_schema(), 2) + "\n");
}

}  // namespace hone::cli
