#pragma once

#include "hone/config/config.h"
#include "hone/formats/load.h"

namespace hone::formats {

// The model that a config starts from, with its adapters. `tokenizer`, which may be null, fills in
// the vocabulary of a `model.architecture`.
model::Model initial_model(config::Config config, const text::Tokenizer* tokenizer,
                           Content content);

// Gives the parameters that `config` trains fp32 storage of their own, and a gradient.
void mark_trained(model::Model& model, const config::Model& config);

model::Decoder teacher_of(const config::Distill& keys, Content content);

}  // namespace hone::formats
