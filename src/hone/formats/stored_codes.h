#pragma once

#include "hone/model/architecture.h"
#include "hone/model/lazy_tensor.h"

// Matrices that files have in FP8, in MXFP4 or in bitsandbytes' 8 bits. No kernel reads these, so
// each is expanded when it is needed.
namespace hone::formats {

// The tensors, with each such matrix in place of its codes and scales. Errors start with `origin`.
model::LazyTensors expand_codes(const model::Architecture& architecture, NamedTensors tensors,
                                const std::string& origin);

// What that makes of a name. Empty for one of the scales.
std::string expanded_name(const std::string& name);

}  // namespace hone::formats
