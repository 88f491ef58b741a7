#include "hone/base/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "hone/base/random.h"

namespace hone {

Estimate estimate_mean(std::span<const double> scores) {
  constexpr double kZ = 1.959963984540054;
  if (scores.empty()) return {NAN, NAN, NAN};
  const double n = std::ssize(scores);
  const double mean = std::accumulate(scores.begin(), scores.end(), 0.0) / n;
  if (std::ranges::all_of(scores, [](double score) { return score == 0 || score == 1; })) {
    const double centre = (n * mean + kZ * kZ / 2) / (n + kZ * kZ);
    const double half = kZ * std::sqrt(n * mean * (1 - mean) + kZ * kZ / 4) / (n + kZ * kZ);
    return {mean, mean == 0 ? 0 : centre - half, mean == 1 ? 1 : centre + half};
  }
  if (n < 2) return {mean, NAN, NAN};
  double squares = 0;
  for (const double score : scores) squares += (score - mean) * (score - mean);
  const double half = kZ * std::sqrt(squares / (n - 1) / n);
  const auto [least, most] = std::ranges::minmax(scores);
  if (least < 0 || most > 1) return {mean, mean - half, mean + half};
  return {mean, std::max(mean - half, 0.0), std::min(mean + half, 1.0)};
}

double paired_p_value(std::span<const double> differences) {
  constexpr size_t kMostEnumerated = 14;
  constexpr size_t kMostSampled = 1000;  // Beyond it, the sum is as good as normal.
  constexpr uint64_t kTrials = uint64_t{1} << kMostEnumerated;
  std::vector<double> moved;
  std::ranges::remove_copy(differences, std::back_inserter(moved), 0.0);
  const double seen = std::abs(std::accumulate(moved.begin(), moved.end(), 0.0));
  if (moved.size() > kMostSampled) {
    const double variance = std::inner_product(moved.begin(), moved.end(), moved.begin(), 0.0);
    return std::erfc(seen / std::sqrt(2 * variance));
  }
  const bool is_exact = moved.size() <= kMostEnumerated;
  double as_far = is_exact ? 0 : 1;  // What was seen counts among the samples.
  for (uint64_t trial = 0; trial < kTrials; ++trial) {
    const Random random = Random(0).fork(trial);
    double sum = 0;
    for (size_t i = 0; i < moved.size(); ++i) {
      const uint64_t signs = is_exact ? trial : random.bits(i / 64);
      sum += ((signs >> (i % 64)) & 1) != 0 ? moved[i] : -moved[i];
    }
    as_far += std::abs(sum) >= seen * (1 - 1e-12) ? 1 : 0;
  }
  return as_far / (kTrials + (is_exact ? 0 : 1));
}

}  // namespace hone
