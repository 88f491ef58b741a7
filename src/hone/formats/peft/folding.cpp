#include "hone/formats/peft/folding.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/linalg_qr.h>
#include <ATen/ops/linalg_svd.h>

#include <limits>

namespace hone::formats::peft {

Tensor folded(const Tensor& weight, const LowRank& low_rank) {
  Tensor matrix = weight.to(at::kFloat).addmm(low_rank.b, low_rank.a, 1, low_rank.scale);
  if (!low_rank.magnitude.defined()) return matrix;
  const Tensor lengths = matrix.norm(2, 1).clamp_min(std::numeric_limits<float>::min());
  return matrix.mul_(low_rank.magnitude.div(lengths).unsqueeze(1));
}

LowRank with_subtraction(LowRank low_rank, const Tensor& weight, Subtracted kind) {
  if (kind == Subtracted::kNothing || weight.is_meta()) return low_rank;
  Tensor left;
  Tensor right;
  if (kind == Subtracted::kPissa) {
    const auto [u, values, v] = at::linalg_svd(weight.to(at::kFloat), /*full_matrices=*/false);
    left = u.mul(values.div(low_rank.scale));
    right = v;
  } else {
    std::tie(left, right) = at::linalg_qr(weight.to(at::kFloat));
  }
  const int64_t rank = low_rank.a.size(0);
  low_rank.a = at::cat({low_rank.a, right.slice(0, 0, rank)}, 0).contiguous();
  low_rank.b = at::cat({low_rank.b, left.slice(1, 0, rank).neg()}, 1).contiguous();
  return low_rank;
}

}  // namespace hone::formats::peft
