hone_layer(formats
  SOURCES bitsandbytes.cpp checkpoint.cpp identity.cpp initial.cpp load.cpp safetensors.cpp save.cpp
          stored_codes.cpp stored_names.cpp stored_weights.cpp
          gguf/export.cpp gguf/family.cpp gguf/file.cpp gguf/modelfile.cpp gguf/settings.cpp
          gguf/mix.cpp gguf/vocabulary.cpp
          gguf/weights.cpp orbax/orbax.cpp peft/config.cpp peft/experts.cpp peft/folding.cpp peft/peft.cpp
          peft/tensors.cpp
  PUBLIC hone::model hone::hub)
hone_embed(hone_formats orbax/convert.py)
target_precompile_headers(hone_formats REUSE_FROM hone_ops)

# A module, so that only an export in fewer than 16 bits loads ggml.
find_library(GGML_BASE_LIBRARY ggml-base REQUIRED)
add_library(hone_ggml MODULE gguf/ggml.cpp)
set_target_properties(hone_ggml PROPERTIES OUTPUT_NAME hone-ggml PREFIX "" DEFINE_SYMBOL "")
target_include_directories(hone_ggml PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(hone_ggml PRIVATE ${GGML_BASE_LIBRARY})
