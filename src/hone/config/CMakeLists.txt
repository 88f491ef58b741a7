find_package(yaml-cpp CONFIG REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)

hone_layer(config
  SOURCES config.cpp credentials.cpp data.cpp defaults.cpp dotenv.cpp dotenv_file.cpp
          dotenv_rules.cpp dump.cpp fields.cpp grpo.cpp inputs.cpp job.cpp keys.cpp load.cpp
          loaded.cpp mesh.cpp node.cpp read.cpp reinforcement.cpp reward.cpp schema.cpp
          text_file.cpp variables.cpp xla_rules.cpp yaml_read.cpp yaml_text.cpp yaml_write.cpp
  PUBLIC hone::base
  PRIVATE yaml-cpp::yaml-cpp PkgConfig::pcre2)
# It runs once, on a page of text.
target_compile_options(hone_config PRIVATE -O1)
