#pragma once

#include <functional>
#include <optional>
#include <string>

#include "hone/base/files.h"
#include "hone/model/lazy_tensor.h"

namespace hone::formats {

// Read-only views of the mapped file, which stays mapped while any of them lives. A file that is
// cut short or malformed is an InputError.
NamedTensors read_safetensors(const fs::path& path);

std::string write_lazily(const fs::path& path, const model::LazyTensors& tensors,
                         std::optional<at::ScalarType> stored_as = {});

// Returns the file's checksum. With `stored_as`, tensors are converted one at a time.
std::string write_safetensors(const fs::path& path, const NamedTensors& tensors,
                              std::optional<at::ScalarType> stored_as = {});

}  // namespace hone::formats
