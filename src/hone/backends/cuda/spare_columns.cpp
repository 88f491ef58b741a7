#include "hone/backends/cuda/spare_columns.h"

#include <numeric>

#include "hone/backends/cuda/copies.h"

namespace hone::backends::cuda {

Tensor SpareColumns::new_rows(const Tensor& like, int64_t width, at::ScalarType type) {
  if (wanted_ == 0 || type != at::kBFloat16) return like.new_empty({like.size(0), width}, type);
  const Tensor wide = new_aligned_rows(like, like.size(0), width + wanted_, type);
  offered_.emplace(wide, width);
  return wide.narrow(1, 0, width);
}

Tensors SpareColumns::new_parts(const Tensors& like) {
  std::vector<int64_t> widths;
  for (const Tensor& part : like) widths.push_back(part.size(1));
  return new_rows(like[0], std::reduce(widths.begin(), widths.end()), like[0].scalar_type())
      .split_with_sizes(widths, 1);
}

Tensor SpareColumns::new_twin(const Tensor& whole, at::ScalarType type) {
  twin_.reset();
  return twin_.emplace(StorageMark(whole), whole._version(), new_rows(whole, whole.size(1), type))
      .copy;
}

Tensor SpareColumns::take_twin(const Tensor& whole) {
  const std::optional<Twin> twin = std::exchange(twin_, std::nullopt);
  const bool is_valid = twin && twin->original.marks(whole) && twin->version == whole._version() &&
                        whole.is_contiguous() && whole.sizes() == twin->copy.sizes();
  return is_valid ? twin->copy : Tensor();
}

Tensor SpareColumns::widened(std::span<const Tensor> parts, int64_t spare, at::ScalarType type) {
  wanted_ = std::max(wanted_, spare);
  const Tensor twin = take_twin(parts[0]);
  if (twin.defined() && parts.size() == 1 && twin.scalar_type() == type) parts = {&twin, 1};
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
