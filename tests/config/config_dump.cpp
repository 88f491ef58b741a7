// config_dump yaml|json FILE [OVERRIDE...] prints the resolved config, for test_config.py.
#include <nlohmann/json.hpp>

#include <cstdio>

#include "hone/base/error.h"
#include "hone/config/dotenv.h"
#include "hone/config/load.h"

int main(int argc, char** argv) try {
  using namespace hone::config;
  const Names arguments(argv, argv + argc);
  load_dotenv(".env");
  const Config config = load(arguments.at(2), std::span(arguments).subspan(3));
  fmt::print("{}", arguments[1] == "json" ? hone::dump_json(to_json(config)) : to_yaml(config));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return dynamic_cast<const hone::InputError*>(&error) != nullptr ? 2 : 1;
}
