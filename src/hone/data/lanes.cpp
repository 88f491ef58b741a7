#include "hone/data/lanes.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "hone/base/integers.h"

namespace hone::data {
namespace {

using Lane = std::vector<const Batch*>;

int64_t room_for(const Batch& batch) { return std::max(batch.size(), std::ssize(batch.scored)); }

// Four sizes to an octave, so that rounding up wastes a tenth on average.
int64_t lane_size(int64_t tokens) {
  constexpr int64_t kLeastStep = 64;
  return round_up(tokens, std::max<int64_t>(std::bit_floor<uint64_t>(tokens) / 4, kLeastStep));
}

void append_lane(Batch& all, const Lane& lane, int64_t tokens, int64_t predictions) {
  const auto start = static_cast<int32_t>(all.size());
  for (const Batch* batch : lane) {
    const auto offset = static_cast<int32_t>(all.size());
    const auto earlier = static_cast<int32_t>(all.segments.size());
    for (const auto [begin, length, parent] : batch->segments)
      all.segments.push_back(
          {offset + begin, length, parent == Segment::kNoParent ? parent : earlier + parent});
    for (const int32_t token : batch->scored) all.scored.push_back(offset + token);
    for (const auto member : {&Batch::tokens, &Batch::positions, &Batch::targets, &Batch::rows})
      (all.*member).insert((all.*member).end(), (batch->*member).begin(), (batch->*member).end());
    all.noise.insert(all.noise.end(), batch->noise.begin(), batch->noise.end());
    all.longest = std::max(all.longest, batch->longest);
  }
  ++all.lanes;
  if (const int64_t spare = all.lanes * tokens - all.size(); spare > 0 && !all.segments.empty())
    all.segments.push_back({static_cast<int32_t>(all.size()), static_cast<int32_t>(spare)});
  all.tokens.resize(all.lanes * tokens, kPadding);
  all.positions.resize(all.lanes * tokens);
  if (!all.noise.empty()) all.noise.resize(all.lanes * tokens);
  all.scored.resize(all.lanes * predictions, start);
  if (all.targets.empty()) return;
  all.targets.resize(all.lanes * predictions);
  all.rows.resize(all.lanes * predictions, kPadding);
}

// The largest batch goes to whichever lane has the least so far. Returns the fullest one's size.
int64_t deal_out(const Lane& largest_first, std::vector<Lane>& lanes) {
  std::vector<int64_t> loads(lanes.size());
  for (const Batch* batch : largest_first) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest += room_for(*batch);
    lanes[lightest - loads.begin()].push_back(batch);
  }
  return std::ranges::max(loads);
}

}  // namespace

std::vector<Batch> pack_lanes(const std::vector<Batch>& batches, int64_t lanes,
                              int64_t most_tokens) {
  if (batches.empty()) return {};
  Lane largest_first;
  int64_t total = 0;
  for (const Batch& batch : batches) {
    largest_first.push_back(&batch);
    total += room_for(batch);
  }
  std::ranges::stable_sort(largest_first, std::greater(),
                           [](const Batch* batch) { return room_for(*batch); });
  const int64_t limit = std::max(most_tokens, room_for(*largest_first[0]));
  for (int64_t count = ceil_div(total, lanes * limit);; ++count) {
    std::vector<Lane> all(count * lanes);
    const int64_t fullest = deal_out(largest_first, all);
    if (fullest > limit) continue;
    std::vector<Batch> packed(count);
    for (size_t i = 0; i < all.size(); ++i)
      append_lane(packed[i / lanes], all[i], lane_size(fullest), lane_size(fullest));
    return packed;
  }
}

Batch padded(const Batch& batch) {
  const auto size_for = [](size_t count) {
    return static_cast<int64_t>(std::bit_ceil(std::max<size_t>(count, 8)));
  };
  Batch all;
  append_lane(all, {&batch}, size_for(batch.tokens.size()), size_for(batch.scored.size()));
  return all;
}

}  // namespace hone::data
