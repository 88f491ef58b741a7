#include "hone/generate/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <vector>

#include "hone/backends/cpu/kernels/simd.h"
#include "hone/base/error.h"
#include "hone/base/random.h"

namespace hone::generate {
namespace {

double total_of(std::span<const int32_t> ids, const std::vector<float>& weights) {
  double total = 0;
  for (const int32_t id : ids) total += weights[id];
  return total;
}

// The ids that top-k and top-p leave.
std::vector<int32_t> candidates(const std::vector<float>& weights, const Sampling& sampling) {
  std::vector<int32_t> ids(weights.size());
  std::iota(ids.begin(), ids.end(), 0);
  const auto likelier = [&](int32_t a, int32_t b) {
    return weights[a] != weights[b] ? weights[a] > weights[b] : a < b;
  };
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(ids)) {
    std::ranges::partial_sort(ids, ids.begin() + sampling.top_k, likelier);
    ids.resize(sampling.top_k);
  }
  if (sampling.top_p >= 1) return ids;
  const double total = total_of(ids, weights);
  // Together these weigh less than what is cut anyway, and dropping them shortens the sort.
  const double negligible = (1 - sampling.top_p) * total / std::ssize(ids) / 2;
  std::erase_if(ids, [&](int32_t id) { return weights[id] < negligible; });
  std::ranges::sort(ids, likelier);
  size_t kept = 1;
  for (double sum = weights[ids[0]]; kept < ids.size() && sum < sampling.top_p * total; ++kept) {
    sum += weights[ids[kept]];
  }
  ids.resize(kept);
  return ids;
}

// The id at which the running sum of the weights passes `share` of their total. Whole blocks are
// skipped by their sums.
std::optional<int32_t> draw_from_all(const std::vector<float>& weights, double share) {
  constexpr int64_t kBlock = 256;
  static const std::vector<float> ones(kBlock, 1);
  const int64_t size = std::ssize(weights);
  std::vector<double> sums = {0};
  for (int64_t first = 0; first < size; first += kBlock) {
    sums.push_back(sums.back() + kernels::cpu::simd().dot(&weights[first], ones.data(),
                                                          std::min(kBlock, size - first)));
  }
  const double goal = share * sums.back();
  const int64_t block = std::ranges::upper_bound(sums, goal) - sums.begin() - 1;
  double left = goal - sums[block];
  for (int64_t id = block * kBlock; id < size; ++id) {
    left -= weights[id];
    if (left < 0) return id;
  }
  return std::nullopt;
}

std::optional<int32_t> draw(const std::vector<float>& weights, const Sampling& sampling,
                            double share) {
  if (sampling.top_k == 0 && sampling.top_p >= 1 && sampling.min_p == 0)
    return draw_from_all(weights, share);
  std::vector<int32_t> ids = candidates(weights, sampling);
  // The likeliest token weighs 1.
  std::erase_if(ids, [&](int32_t id) { return weights[id] < sampling.min_p; });
  double left = share * total_of(ids, weights);
  const auto chosen =
      std::ranges::find_if(ids, [&](int32_t id) { return (left -= weights[id]) < 0; });
  return chosen != ids.end() ? std::optional(*chosen) : std::nullopt;
}

}  // namespace

float sharpness_of(const Sampling& sampling) {
  return static_cast<float>(sampling.temperature > 0 ? std::min(1 / sampling.temperature, 1e30)
                                                     : 1);
}

double share_for(const Sampling& sampling, int64_t index) {
  return Random(sampling.seed).fork("sample").uniform(index);
}

Choice choose(std::span<const float> logits, const Sampling& sampling, int64_t index) {
  const kernels::cpu::Simd& loops = kernels::cpu::simd();
  const int64_t size = std::ssize(logits);
  const float best = loops.max_of(logits.data(), size, -INFINITY);
  const float sharpness = sharpness_of(sampling);
  thread_local std::vector<float> weights;
  weights.assign(size, -best);
  loops.add(logits.data(), size, weights.data());
  if (sharpness != 1) loops.scale(weights.data(), size, sharpness);
  const float total = loops.exponentiate(weights.data(), size, 0).sum;
  if (!std::isfinite(total)) throw Error("the model's output is not finite; check its weights");

  std::optional<int32_t> token;
  if (sampling.temperature > 0) token = draw(weights, sampling, share_for(sampling, index));
  if (!token) token = std::ranges::find(logits, best) - logits.begin();
  const float mean_logit = loops.dot(weights.data(), logits.data(), size) / total;
  return {*token, (logits[*token] - best) * sharpness - std::log(total),
          std::max((best - mean_logit) * sharpness + std::log(total), 0.F)};
}

}  // namespace hone::generate
