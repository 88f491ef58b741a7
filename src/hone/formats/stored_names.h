#pragma once

#include "hone/model/architecture.h"
#include "hone/model/lazy_tensor.h"

// Between the names and shapes of published files, and the decoder's. Files that have the decoder's
// own, as checkpoints do, are read as they are.
namespace hone::formats {

// Renames the tensors, drops those that are not weights, and returns those of an image encoder
// apart. It notes in `architecture` where the files have the text part.
NamedTensors rename_for_decoder(model::Architecture& architecture, NamedTensors& tensors);

// Gives each expert its two matrices. A tensor may have no shape, if only names count.
void split_experts(const model::Architecture& architecture, model::LazyTensors& tensors,
                   const std::string& origin);

// The reverse of both.
model::LazyTensors as_in_files(const model::Architecture& architecture, model::LazyTensors weights);

}  // namespace hone::formats
