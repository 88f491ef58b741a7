#include "hone/train/sparsity/mask.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "hone/base/error.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/threads.h"

namespace hone::train {
namespace {

// The bits of a magnitude sort as it does, and give NaN a place too.
uint32_t rank_of(float score) { return std::bit_cast<uint32_t>(std::abs(score)); }

// Flips the first `count` of the places that hold `from`, in the order of `rank` and then by lot.
template <class Rank>
void flip_first(std::span<bool> places, bool from, int64_t count, Rank rank, Random random) {
  std::vector<uint32_t> ranks;
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i] == from) ranks.push_back(rank(i));
  }
  require(count <= std::ssize(ranks), "a mask has {} places to flip, not {}", ranks.size(), count);
  std::ranges::nth_element(ranks, ranks.begin() + count - 1);
  const uint32_t last = ranks[count - 1];

  std::vector<std::pair<uint64_t, size_t>> ties;
  for (size_t i = 0; i < places.size(); ++i) {
    if (places[i] != from || rank(i) > last) continue;
    if (rank(i) == last) {
      ties.emplace_back(random.bits(i), i);
    } else {
      places[i] = !from;
      --count;
    }
  }
  std::ranges::nth_element(ties, ties.begin() + count - 1);
  for (const auto& [lot, i] : std::span(ties).first(count)) places[i] = !from;
}

void flip(const Tensor& mask, bool from, int64_t count, const Tensor& scores, Random random) {
  if (count <= 0) return;
  const Tensor places = mask.cpu();
  const Tensor on_cpu = scores.defined() ? scores.detach().cpu().contiguous() : Tensor();
  const float* values = on_cpu.defined() ? on_cpu.const_data_ptr<float>() : nullptr;
  const auto rank = [&](size_t i) {
    const uint32_t magnitude = values == nullptr ? 0 : rank_of(values[i]);
    return from ? magnitude : ~magnitude;
  };
  flip_first({places.data_ptr<bool>(), static_cast<size_t>(places.numel())}, from, count, rank,
             random);
  if (!mask.is_cpu()) mask.copy_(places);
}

}  // namespace

int64_t count_kept(const Tensor& mask) { return mask.count_nonzero().item<int64_t>(); }

void prune(const Tensor& mask, int64_t count, const Tensor& scores, Random random) {
  flip(mask, true, count, scores, random);
}

void grow(const Tensor& mask, int64_t count, const Tensor& scores, Random random) {
  flip(mask, false, count, scores, random);
}

void apply_mask(const Tensor& mask, const Tensor& values) {
  if (!values.is_cpu() || !values.is_contiguous()) {
    values.detach().masked_fill_(mask.logical_not(), 0);
    return;
  }
  // On a CPU masked_fill_() branches at each place, and a mask defeats branch prediction.
  const auto* kept = static_cast<const uint8_t*>(mask.const_data_ptr());
  auto* floats = values.data_ptr<float>();
  ops::parallel_ranges(values.numel(), 1, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      floats[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(floats[i]) & (0U - kept[i]));
    }
  });
}

}  // namespace hone::train
