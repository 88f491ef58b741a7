hone_layer(formats
  SOURCES bitsandbytes.cpp checkpoint.cpp identity.cpp initial.cpp load.cpp safetensors.cpp save.cpp
          stored_codes.cpp stored_names.cpp stored_weights.cpp
          gguf/export.cpp gguf/family.cpp gguf/file.cpp gguf/modelfile.cpp gguf/settings.cpp
          gguf/vocabulary.cpp
          gguf/weights.cpp orbax/orbax.cpp peft/config.cpp peft/experts.cpp peft/folding.cpp peft/peft.cpp
          peft/tensors.cpp
  PUBLIC hone::model hone::hub)
hone_embed(hone_formats orbax/convert.py)
target_precompile_headers(hone_formats REUSE_FROM hone_ops)
