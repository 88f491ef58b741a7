#pragma once

#include "hone/model/decoder.h"

// A decoder from the files of a Hugging Face model.
namespace hone::formats {

// The model in `folder`, without storage. If its weights are there too, their names are checked.
model::Decoder stored_shapes(model::Architecture architecture, const fs::path& folder,
                             const std::string& origin);

// Defers the matrices of one that has them in mapped files.
void defer_stored(model::Decoder& decoder);

// It is deferred if some of its matrices must be expanded or rearranged.
// A tensor that nothing reads is an InputError. Errors start with `origin`.
model::Decoder stored_decoder(model::Architecture architecture, NamedTensors tensors,
                              const std::string& origin);

// model.safetensors, or the shards that its index lists.
NamedTensors read_model_tensors(const fs::path& folder);

}  // namespace hone::formats
