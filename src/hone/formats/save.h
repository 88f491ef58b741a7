#pragma once

#include "hone/model/model.h"

namespace hone::formats {

// Writes a Hugging Face model into an existing folder, with any adapter merged in.
void save_whole(const model::Model& model, const text::Tokenizer* tokenizer, const fs::path& folder,
                at::ScalarType type);
// The same for other programs: the family `hone` becomes one of transformers where it can. Returns
// the model_type that it wrote.
std::string export_whole(const model::Model& model, const text::Tokenizer* tokenizer,
                         const fs::path& folder, at::ScalarType type);

// Writes a Hugging Face model in fp32, or a PEFT adapter, into an existing folder. For a model that
// is sharded, all processes call it, and only the leader writes.
void save(const model::Model& model, const text::Tokenizer* tokenizer, const fs::path& folder);

}  // namespace hone::formats
