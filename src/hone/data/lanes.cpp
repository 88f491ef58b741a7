#include "hone/data/lanes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>
#include <queue>

#include "hone/base/integers.h"

namespace hone::data {
namespace {

using Lane = std::vector<const Batch*>;

int64_t room_for(const Batch& batch) { return std::max(batch.size(), std::ssize(batch.scored)); }

// Lane sizes are multiples of this. A step of more rows varies less in size, and so can have finer
// ones without needing more programs. Several micro-batches share what the rounding wastes.
int64_t size_unit(int64_t lane_tokens, int64_t micro_batches, int64_t rows) {
  constexpr int64_t kLeast = 32;
  const auto sizes_to_an_octave = std::bit_floor(
      static_cast<uint64_t>(std::clamp(4 * std::sqrt(rows) / micro_batches, 4.0, 16.0)));
  return std::max<int64_t>(std::bit_floor<uint64_t>(lane_tokens) / sizes_to_an_octave, kLeast);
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

struct Bin {
  Lane batches;
  int64_t spare = 0;  // Negative if it is too full.
};

// Moves one of `full`'s batches to `other`, or swaps it for a smaller one, if that helps. It takes
// the least that cures `full`, or else the most that `other` has room for.
bool relieve(Bin& full, Bin& other) {
  int64_t best = 0;
  std::pair<size_t, size_t> pair;
  for (size_t give = 0; give < full.batches.size(); ++give) {
    for (size_t take = 0; take <= other.batches.size(); ++take) {
      const int64_t moved = room_for(*full.batches[give]) -
                            (take < other.batches.size() ? room_for(*other.batches[take]) : 0);
      const bool is_better =
          best < -full.spare ? moved > best : moved >= -full.spare && moved < best;
      if (moved > other.spare || !is_better) continue;
      best = moved;
      pair = {give, take};
    }
  }
  if (best == 0) return false;
  const auto [give, take] = pair;
  if (take < other.batches.size()) {
    std::swap(full.batches[give], other.batches[take]);
  } else {
    other.batches.push_back(full.batches[give]);
    full.batches.erase(full.batches.begin() + give);
  }
  full.spare += best;
  other.spare -= best;
  return true;
}

// The largest batch goes to whichever bin has the most room, and swaps then mend what overflows.
bool deal_out(const Lane& largest_first, std::vector<Bin>& bins) {
  std::priority_queue<std::pair<int64_t, Bin*>> roomiest;
  for (Bin& bin : bins) roomiest.emplace(bin.spare, &bin);
  for (const Batch* batch : largest_first) {
    Bin& bin = *roomiest.top().second;
    roomiest.pop();
    bin.batches.push_back(batch);
    roomiest.emplace(bin.spare -= room_for(*batch), &bin);
  }
  for (Bin& bin : bins) {
    for (Bin& other : bins) {
      while (bin.spare < 0 && other.spare > 0 && relieve(bin, other)) continue;
    }
    if (bin.spare < 0) return false;
  }
  return true;
}

// So many micro-batches, whose lanes are together `units` long and as even as can be.
std::optional<std::vector<Batch>> pack_into(const Lane& largest_first, int64_t lanes, int64_t count,
                                            int64_t units, int64_t unit) {
  const auto size_of = [&](int64_t batch) { return (units + batch) / count * unit; };
  std::vector<Bin> bins;
  for (int64_t batch = 0; batch < count; ++batch)
    bins.resize(bins.size() + lanes, {.spare = size_of(batch)});
  if (!deal_out(largest_first, bins)) return std::nullopt;
  int64_t fullest = 0;
  for (size_t bin = 0; bin < bins.size(); ++bin)
    fullest = std::max(fullest, size_of(bin / lanes) - bins[bin].spare);
  std::vector<Batch> packed(count);
  // Each begins with its fullest lane, since an empty one does not say which lists a batch has.
  for (int64_t batch = 0; batch < count; ++batch) {
    const std::span own = std::span(bins).subspan(batch * lanes, lanes);
    std::ranges::stable_sort(own, {}, &Bin::spare);
    if (own[0].batches.empty()) continue;
    const int64_t size = std::min(size_of(batch), round_up(fullest, unit));
    for (const Bin& bin : own) append_lane(packed[batch], bin.batches, size, size);
  }
  std::erase_if(packed, [](const Batch& batch) { return batch.lanes == 0; });
  return packed;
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
  const int64_t longest = room_for(*largest_first[0]);
  const int64_t limit = std::max(most_tokens, longest);
  const int64_t each = std::max(ceil_div(total, lanes), longest);
  const int64_t fewest = ceil_div(each, limit);
  const int64_t unit = size_unit(ceil_div(each, fewest), fewest, std::ssize(batches));
  const int64_t most_units = ceil_div(limit, unit);
  // The first tries waste the least. Later ones take larger strides, so that there are few.
  for (int64_t units = ceil_div(each, unit);; units += 1 + units / 64) {
    const int64_t count = ceil_div(units, most_units);
    if (auto packed = pack_into(largest_first, lanes, count, units, unit))
      return *std::move(packed);
  }
}

Batch padded(const Batch& batch) {
  Batch all;
  append_lane(all, {&batch}, padded_size(batch.size()), padded_size(std::ssize(batch.scored)));
  return all;
}

}  // namespace hone::data
