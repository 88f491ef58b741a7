#pragma once

#include <vector>

#include "hone/generate/sampling.h"
#include "hone/ops/backend.h"

namespace hone::generate {

struct Draw {
  Sampling sampling;
  int64_t index = 0;  // Of the token within its sample.
};

// choose() for the first rows of [rows, vocabulary] logits, on their device. Only the choices are
// read from it.
std::vector<Choice> choose_on_device(const ops::Backend& backend, Tensor logits,
                                     std::span<const Draw> draws);

}  // namespace hone::generate
