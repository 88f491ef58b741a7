hone_layer(generate
  SOURCES cache.cpp device_sampling.cpp engine.cpp generate.cpp generation_config.cpp
          layer_cache.cpp penalties.cpp prefix_cache.cpp sampling.cpp
  PUBLIC hone::formats hone::backends hone::data)
target_precompile_headers(hone_generate REUSE_FROM hone_ops)
