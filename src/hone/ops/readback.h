#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "hone/ops/backend.h"

namespace hone::ops {

// Tensors whose values the host will need. Asking for one reads all that wait, in one transfer.
class Readback {
 public:
  using Ticket = size_t;

  explicit Readback(const Backend& backend) : backend_(backend) {}

  Ticket add(const Tensor& tensor) {
    waiting_.push_back(tensor.detach());
    return values_.size() + waiting_.size() - 1;
  }

  std::span<const double> operator[](Ticket ticket) {
    if (ticket >= values_.size()) {
      for (std::vector<double>& values : backend_.read(std::exchange(waiting_, {})))
        values_.push_back(std::move(values));
    }
    return values_.at(ticket);
  }

 private:
  const Backend& backend_;
  Tensors waiting_;
  std::vector<std::vector<double>> values_;
};

}  // namespace hone::ops
