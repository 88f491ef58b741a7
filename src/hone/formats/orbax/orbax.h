#pragma once

#include "hone/base/files.h"
#include "hone/model/architecture.h"
#include "hone/ops/tensor.h"

// The checkpoints of MaxText and Tunix. They hold weights, and do not say of which model.
namespace hone::formats::orbax {

// The parameters at `source`, a folder or an address, under the names that the architecture's own
// files would have. Those of a Tunix run with LoRA are only its adapters. They are converted once,
// into hone's cache.
NamedTensors read(const std::string& source, const model::Architecture& architecture);

// The folder with the parameters: this one, or one in the step that it is.
std::optional<fs::path> find_parameters(const fs::path& folder);

// Of all its files' content.
std::string checksum(const std::string& source);

}  // namespace hone::formats::orbax
