#pragma once

#include "hone/model/model.h"

namespace hone::formats::gguf {

// Writes model.gguf, with any adapter merged in, and Ollama's Modelfile into an existing folder.
// `type` is one that `hone export --type` takes. llama.cpp shows the model as `name`.
void save(const model::Model& model, const text::Tokenizer& tokenizer, const fs::path& folder,
          std::string_view type, const std::string& name = "model");

// Writes adapter.gguf, for llama.cpp's --lora.
void save_adapter(const model::Model& model, const fs::path& folder, std::string_view type);

}  // namespace hone::formats::gguf
