hone_layer(model
  SOURCES architecture.cpp checkpoint.cpp cost.cpp decoder.cpp families.cpp forward.cpp
          initial.cpp json_keys.cpp load.cpp lora.cpp model.cpp parameter.cpp peft.cpp rope.cpp safetensors.cpp
          weights.cpp
  PUBLIC hone::ops hone::config hone::hub hone::text)
target_precompile_headers(hone_model REUSE_FROM hone_ops)
