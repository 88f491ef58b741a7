#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/GradMode.h>

#include <map>
#include <string>
#include <vector>

namespace hone {

using at::Tensor;
using Tensors = std::vector<Tensor>;
using NamedTensors = std::map<std::string, Tensor>;

}  // namespace hone
