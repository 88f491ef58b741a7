find_package(yaml-cpp CONFIG REQUIRED)

hone_layer(config
  SOURCES dotenv.cpp dump.cpp fields.cpp grpo.cpp job.cpp keys.cpp load.cpp node.cpp read.cpp
          schema.cpp text_file.cpp variables.cpp yaml_read.cpp yaml_text.cpp yaml_write.cpp
  PUBLIC hone::base
  PRIVATE yaml-cpp::yaml-cpp)
target_compile_options(hone_config PRIVATE -O1)  # It runs once, on a page of text.
