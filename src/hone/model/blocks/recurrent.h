#pragma once

#include "hone/model/blocks/layer_pass.h"

// The operations of ops/recurrence.h for a layer: along the batch's rows or, in generation, from
// each sequence's state.
namespace hone::model {

// `filter` is [channels, 1, taps].
Tensor convolve(const LayerPass& pass, const Tensor& x, const Tensor& filter);

Tensor delta_rule(const LayerPass& pass, const ops::DeltaInputs& inputs);

}  // namespace hone::model
