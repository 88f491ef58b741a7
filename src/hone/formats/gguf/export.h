#pragma once

#include "hone/formats/gguf/file.h"
#include "hone/model/model.h"

namespace hone::formats::gguf {

// Writes model.gguf, with any adapter merged in, and Ollama's Modelfile into an existing folder.
// llama.cpp shows the model as `name`.
void save(const model::Model& model, const text::Tokenizer& tokenizer, const fs::path& folder,
          Type type, const std::string& name = "model");

}  // namespace hone::formats::gguf
