#pragma once

#include <set>

#include "hone/backends/xla/lazy_tensor.h"

namespace hone::backends::xla {

// The module that computes some cells, and its arguments. A cell's last array is donated to its new
// one, unless it is among `kept`.
class Program {
 public:
  Program(const DeviceMesh& mesh, std::span<Cell* const> outputs,
          const std::set<const Node*>& kept);

  std::string text;
  Values arguments;
  std::vector<float> last_argument;  // Unless it is empty.

 private:
  std::string declared(const Type& type, const Layout& layout,
                       std::optional<size_t> heir = {}) const;
  std::string take_numbers(const Values& numbers, Listing& listing,
                           std::vector<std::string>& parameters);

  const DeviceMesh& mesh_;
};

}  // namespace hone::backends::xla
