find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
pkg_check_modules(icu REQUIRED IMPORTED_TARGET icu-uc)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

hone_layer(base
  SOURCES base64.cpp crypto.cpp encoding.cpp extensions.cpp files.cpp hash.cpp input_lines.cpp json.cpp log.cpp
          module.cpp own_files.cpp
          profile.cpp python_command.cpp python_helper.cpp signals.cpp split_names.cpp statistics.cpp strings.cpp urls.cpp worker.cpp os/calls.cpp
          os/machine.cpp os/process.cpp os/tpu_chips.cpp
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE OpenSSL::Crypto spdlog::spdlog PkgConfig::icu PkgConfig::xxhash ${CMAKE_DL_LIBS})
hone_embed(hone_base hone_worker.py python_helper.py)
