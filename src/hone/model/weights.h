#pragma once

#include "hone/base/random.h"
#include "hone/model/decoder.h"

// The ways in which a decoder gets its weights.
namespace hone::model {

// Tensors without storage: enough to count and to check names.
Decoder shapes_only(Architecture architecture);

// transformers' initial distributions. Each value depends on `random`, its name and its index.
Decoder random_decoder(Architecture architecture, Random random);

// Errors and warnings start with `origin`.
Decoder stored_decoder(Architecture architecture, NamedTensors tensors, const std::string& origin);

// model.safetensors, or the shards that its index lists.
NamedTensors read_model_tensors(const fs::path& folder);

}  // namespace hone::model
