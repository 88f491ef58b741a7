#pragma once

#include "hone/formats/gguf/mix.h"
#include "hone/model/merge.h"

// What llama.cpp needs to know of a model. What it would compute differently is an InputError.
namespace hone::formats::gguf {

void add_model(Writer& writer, const model::Merged& model, const FileType& type);
// The adapter of a decoder, to be loaded beside its base.
void add_adapter(Writer& writer, model::Decoder decoder, Type type);

// `stop_ids` end an answer.
void add_tokenizer(Writer& writer, const text::Tokenizer& tokenizer, int64_t vocab_size,
                   const std::vector<int32_t>& stop_ids);

// llama.cpp knows Phi-3's tokenizer by the model's name. This is `name`, changed so that it says
// Phi-3 exactly when the tokenizer is of that kind.
std::string name_for_llama_cpp(const std::string& name, const text::Tokenizer& tokenizer);

// Ollama's recipe for the model in `file`.
std::optional<std::string> modelfile(const std::string& file, const text::Tokenizer& tokenizer,
                                     const std::vector<int32_t>& stop_ids);

}  // namespace hone::formats::gguf
