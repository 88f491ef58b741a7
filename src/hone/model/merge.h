#pragma once

#include "hone/model/lazy_tensor.h"
#include "hone/model/model.h"

namespace hone::model {

// A decoder as a plain model: quantised weights expanded, adapters and trained rows added in.
struct Merged {
  Architecture architecture;
  LazyTensors weights;  // In fp32 where something was merged, and otherwise as they are stored.
  LazyTensors image_encoder;
};

Merged merged(Decoder decoder);

// Makes the model that plain one, quantised again if asked.
void merge_adapters(Model& model, const std::optional<config::Quantize>& quantize = {});

}  // namespace hone::model
