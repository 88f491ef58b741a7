#include "hone/backends/cpu/kernels/attention/rounding.h"

#include <algorithm>
#include <cmath>

#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

namespace hone::kernels::cpu {
namespace {

// A smaller feature is as likely to be the first key's own, and would only enlarge the others'.
constexpr float kLeastSharedFeature = 16;

// What is added to each segment's keys. It is empty where that is nothing.
std::vector<std::vector<float>> key_shifts(const Rows& keys,
                                           std::span<const data::Segment> segments) {
  std::vector<std::vector<float>> shifts(segments.size());
  const auto is_shared = [](float x) {
    return std::isfinite(x) && std::abs(x) >= kLeastSharedFeature;
  };
  for (size_t i = 0; i < segments.size(); ++i) {
    const data::Segment& segment = segments[i];
    if (segment.parent != data::Segment::kNoParent) {
      shifts[i] = shifts[segment.parent];
    } else if (segment.length > 0) {
      const std::span first(keys[segment.begin], keys.cols);
      if (std::ranges::none_of(first, is_shared)) continue;
      for (const float x : first) shifts[i].push_back(is_shared(x) ? -x : 0);
    }
  }
  return shifts;
}

}  // namespace

QueryKeyValue<RoundedRows> round_inputs(const QueryKeyValue<Rows>& inputs,
                                        std::span<const data::Segment> segments, bool shifts_keys) {
  const profile::Zone zone("attention");
  const auto& [query, key, value] = inputs;
  QueryKeyValue<RoundedRows> rounded{
      {query.rows, query.cols}, {key.rows, key.cols}, {value.rows, value.cols}};
  const auto shifts =
      shifts_keys ? key_shifts(key, segments) : std::vector<std::vector<float>>(segments.size());
  parallel_ranges(key.rows, query.cols, [&](int64_t begin, int64_t end) {
    const int64_t last_query = std::min(end, query.rows);
    if (begin < last_query)
      rounded.query.fill(begin, query.row_range(begin, last_query - begin).matrix());
    rounded.value.fill(begin, value.row_range(begin, end - begin).matrix());
    std::vector<float> shifted;
    for (size_t i = 0; i < segments.size(); ++i) {
      for (int64_t row = std::max<int64_t>(begin, segments[i].begin);
           row < std::min<int64_t>(end, segments[i].end()); ++row) {
        shifted = shifts[i];
        if (!shifted.empty()) simd().add(key[row], key.cols, shifted.data());
        rounded.key.fill(row,
                         Rows{shifted.empty() ? key[row] : shifted.data(), 1, key.cols}.matrix());
      }
    }
  });
  return rounded;
}

}  // namespace hone::kernels::cpu
