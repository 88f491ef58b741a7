#pragma once

#include "hone/base/random.h"
#include "hone/model/decoder.h"

// The ways in which a decoder gets its weights.
namespace hone::model {

// Tensors without storage: enough to count and to check names.
Decoder shapes_only(Architecture architecture, at::ScalarType type = at::kFloat);
// The type of the weights, by the word of their config.json.
at::ScalarType stated_type(const Architecture& architecture);

// transformers' initial distributions. Each value depends on `random`, its name and its index.
// Matrices are rounded to `type`.
Decoder random_decoder(Architecture architecture, Random random, at::ScalarType type = at::kFloat,
                       const std::optional<config::Quantize>& quantize = {});

// The same, deferred, and not yet quantised.
Decoder deferred_random_decoder(Architecture architecture, Random random, at::ScalarType type);

// A deferred decoder whose tensors `source` describes.
Decoder deferred_decoder(Architecture architecture,
                         const std::function<LazyTensor(const WeightRequest&)>& source);
}  // namespace hone::model
