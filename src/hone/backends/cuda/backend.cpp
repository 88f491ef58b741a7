#include "hone/backends/cuda/backend.h"

#include <algorithm>

#include "hone/backends/cuda/kernels/rows.h"
#include "hone/backends/cuda/merged_weights.h"
#include "hone/backends/cuda/spare_columns.h"

namespace hone::backends::cuda {
namespace {

void lay_end_to_end(std::span<const Tensor> tensors, int64_t size) {
  const Tensor all = tensors[0].new_empty({size});
  for (int64_t first = 0; const Tensor& tensor : tensors) {
    tensor.set_data(all.narrow(0, first, tensor.numel()).view(tensor.sizes()).copy_(tensor));
    first += tensor.numel();
  }
}

// Whether each of `next` starts where `size` values from each of `run` end.
bool continues(const Tensors& run, int64_t size, const Tensors& next) {
  return std::ranges::equal(run, next, [&](const Tensor& a, const Tensor& b) {
    return b.is_alias_of(a) && a.is_contiguous() && b.is_contiguous() &&
           a.numel() == run[0].numel() && b.numel() == next[0].numel() &&
           b.storage_offset() == a.storage_offset() + size;
  });
}

}  // namespace

Cuda::Cuda(at::Device device, Card card)
    : ChunkedBackend(device),
      card_(std::move(card)),
      spare_columns_(std::make_unique<SpareColumns>(*this)),
      merged_weights_(std::make_unique<MergedWeights>(*this)) {}

Cuda::~Cuda() = default;

std::unique_ptr<Cuda> Cuda::afresh() const {
  auto other = std::make_unique<Cuda>(device(), card_);
  other->kernels_off_ = kernels_off_;
  return other;
}

// Any other copy would wait for all that the card has yet to do. Pinned memory is never given back,
// so weights take that other way.
Tensor Cuda::upload(const Tensor& values) const {
  constexpr size_t kMostPinned = 16 << 20;
  if (uploader_) return uploader_(values);
  if (!values.is_cpu() || values.numel() == 0 || values.nbytes() > kMostPinned)
    return values.to(device());
  return driver()->pinned(values.contiguous()).to(device(), /*non_blocking=*/true);
}

void Cuda::join(const Tensors& tensors) const {
  // A run is there twice while it is made, and an optimizer's temporaries have its size.
  constexpr int64_t kLongestRun = int64_t{1} << 27;
  const at::NoGradGuard no_graph;
  Tensors movable;
  std::ranges::copy_if(tensors, std::back_inserter(movable), is_alone);
  // Odd sizes would misalign the rest, and vectors are often spared the decay.
  std::ranges::stable_sort(movable, {}, [](const Tensor& tensor) {
    return std::pair(tensor.numel() % kernels::gpu::kWide != 0, tensor.dim() < 2);
  });
  for (size_t first = 0, end = 0; first < movable.size(); first = end) {
    int64_t size = movable[end++].numel();
    while (end < movable.size() && size + movable[end].numel() <= kLongestRun)
      size += movable[end++].numel();
    if (end > first + 1) lay_end_to_end(std::span(movable).subspan(first, end - first), size);
  }
}

std::vector<Tensors> Cuda::coalesce(std::vector<Tensors> tuples) const {
  // By storage in the order of its first use, so that sums do not depend on addresses.
  std::map<const void*, size_t> numbers;
  const auto number_of = [&](const Tensors& tuple) {
    return numbers.try_emplace(tuple[0].storage().data(), numbers.size()).first->second;
  };
  std::ranges::for_each(tuples, number_of);
  std::ranges::stable_sort(tuples, {}, [&](const Tensors& tuple) {
    return std::pair(number_of(tuple), tuple[0].storage_offset());
  });
  std::vector<Tensors> fewer;
  for (size_t first = 0, end = 0; first < tuples.size(); first = end) {
    int64_t size = tuples[end++][0].numel();
    while (end < tuples.size() && continues(tuples[first], size, tuples[end]))
      size += tuples[end++][0].numel();
    for (Tensor& tensor : fewer.emplace_back(tuples[first])) {
      if (end > first + 1) tensor = reaching(tensor, {size}, {1});
    }
  }
  return fewer;
}

}  // namespace hone::backends::cuda
