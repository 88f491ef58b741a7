#pragma once

#include <functional>

#include "hone/model/decoder.h"

namespace hone::model {

// Lets the back end lay out the weights that `is_wanted` chooses, and that it has not laid out yet.
// Their values must then stay as they are. Gives those weights.
std::vector<ops::Weight*> pack_weights(Decoder& decoder, const ops::Context& context,
                                       bool for_backward,
                                       const std::function<bool(const ops::Weight&)>& is_wanted);

}  // namespace hone::model
