#include "hone/backends/cuda/copies.h"

#include "hone/base/integers.h"

namespace hone::backends::cuda {

void Copies::add(const Tensor& to, const Tensor& from, double factor, const Tensor& plus) {
  if (to.numel() == 0) return;
  const auto has_rows = [](const Tensor& x) { return !x.defined() || x.stride(1) == 1; };
  if (!uses_kernel_ || !has_rows(to) || !has_rows(from) || !has_rows(plus)) {
    const at::NoGradGuard no_graph;
    if (!from.defined()) {
      to.zero_();
    } else if (plus.defined()) {
      to.copy_(plus.add(from, factor));
    } else {
      to.copy_(factor == 1 ? from : from.mul(factor));
    }
    return;
  }
  if (program_.count == std::ssize(program_.pieces)) launch();
  launcher_.is_wide_ = true;
  auto& piece = program_.pieces[program_.count++] = {
      launcher_.rows(from), launcher_.rows(plus),        launcher_.rows(to),
      to.size(0),           launcher_.width(to.size(1)), static_cast<float>(factor)};
  piece.is_wide = launcher_.is_wide_;
  piece.rows_per_block = std::max(kernels::gpu::kValuesPerBlock / piece.width, 1);
  piece.first_block = std::exchange(blocks_, blocks_ + ceil_div(piece.rows, piece.rows_per_block));
}

void Copies::launch() {
  std::exchange(launcher_, {})
      .launch(program_, std::exchange(blocks_, 0), kernels::gpu::kValuesPerBlock);
  program_.count = 0;
}

}  // namespace hone::backends::cuda
