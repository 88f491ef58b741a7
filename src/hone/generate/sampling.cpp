#include "hone/generate/sampling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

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

}  // namespace

Choice choose(std::span<const float> logits, const Sampling& sampling, int64_t index) {
  const auto best = std::ranges::max_element(logits);
  const double temperature = sampling.temperature > 0 ? sampling.temperature : 1;
  const auto exponent = [&](size_t id) {
    return static_cast<float>((logits[id] - *best) / temperature);
  };
  std::vector<float> weights(logits.size());
  double total = 0;
  for (size_t id = 0; id < logits.size(); ++id) total += weights[id] = std::exp(exponent(id));
  if (!std::isfinite(total)) throw Error("the model's output is not finite; check its weights");

  auto token = static_cast<int32_t>(best - logits.begin());
  if (sampling.temperature > 0) {
    const std::vector<int32_t> ids = candidates(weights, sampling);
    double left = Random(sampling.seed).fork("sample").uniform(index) * total_of(ids, weights);
    const auto chosen =
        std::ranges::find_if(ids, [&](int32_t id) { return (left -= weights[id]) < 0; });
    if (chosen != ids.end()) token = *chosen;
  }
  return {token, static_cast<float>(exponent(token) - std::log(total))};
}

}  // namespace hone::generate
