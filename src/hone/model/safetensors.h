#pragma once

#include <optional>
#include <string>

#include "hone/base/files.h"
#include "hone/ops/tensor.h"

namespace hone::model {

// Read-only views of the mapped file, which stays mapped while any of them lives. A file that is
// cut short or malformed is an InputError.
NamedTensors read_safetensors(const fs::path& path);

// Takes a tensor that lies in a mapped file out of resident memory. It stays readable.
void evict(const Tensor& tensor);

// Returns the file's checksum. With `stored_as`, tensors are converted one at a time.
std::string write_safetensors(const fs::path& path, const NamedTensors& tensors,
                              std::optional<at::ScalarType> stored_as = {});

}  // namespace hone::model
