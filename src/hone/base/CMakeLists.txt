find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

hone_layer(base
  SOURCES base64.cpp files.cpp hash.cpp json.cpp log.cpp machine.cpp profile.cpp
          signals.cpp strings.cpp worker.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE spdlog::spdlog PkgConfig::xxhash)
