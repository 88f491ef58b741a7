#pragma once

#include <functional>

#include "hone/model/decoder.h"

// How a decoder's weights get to the products.
namespace hone::model {

// Lets the back end lay out the weights that `is_wanted` chooses, and that it has not laid out yet.
// Their values must then stay as they are. Gives those weights.
std::vector<ops::Weight*> pack_weights(Decoder& decoder, const ops::Context& context,
                                       bool for_backward,
                                       const std::function<bool(const ops::Weight&)>& is_wanted);

// Whether the head's logits survive a product in 8 bits. The decoder is not sharded yet.
bool head_suits_int8(const Decoder& decoder);

}  // namespace hone::model
