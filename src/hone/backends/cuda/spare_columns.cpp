#include "hone/backends/cuda/spare_columns.h"

#include "hone/backends/cuda/copies.h"

namespace hone::backends::cuda {

Tensor SpareColumns::new_rows(const Tensor& like, int64_t width, at::ScalarType type) {
  if (wanted_ == 0 || type != at::kBFloat16) return like.new_empty({like.size(0), width}, type);
  const Tensor wide = new_aligned_rows(like, like.size(0), width + wanted_, type);
  offered_.emplace(wide, width);
  return wide.narrow(1, 0, width);
}

Tensor SpareColumns::widened(std::span<const Tensor> parts, int64_t spare, at::ScalarType type) {
  wanted_ = std::max(wanted_, spare);
  const int64_t rows = parts[0].size(0);
  int64_t width = 0;
  for (const Tensor& part : parts) width += part.size(1);
  if (Tensor whole = as_one(parts, 1); whole.defined() && whole.scalar_type() == type) {
    if (spare == 0) return whole;
    if (offered_ && offered_->first.marks(whole) && offered_->second == width &&
        whole.stride(1) == 1 && whole.stride(0) >= width + spare) {
      offered_.reset();
      return reaching(whole, {rows, width + spare}, whole.strides());
    }
  }
  Tensor wide = new_aligned_rows(parts[0], rows, width + spare, type);
  Copies copies(backend_);
  for (int64_t first = 0; const Tensor& part : parts)
    copies.add(wide.narrow(1, std::exchange(first, first + part.size(1)), part.size(1)), part);
  copies.launch();
  return wide;
}

}  // namespace hone::backends::cuda
