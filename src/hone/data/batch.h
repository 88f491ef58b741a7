#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hone::data {

// Consecutive tokens of a batch that attend causally to each other, and to every token of the
// segment's ancestors. A prompt that several completions share is the parent of each.
struct Segment {
  static constexpr int32_t kNoParent = -1;

  int32_t begin = 0;
  int32_t length = 0;
  int32_t parent = kNoParent;  // The index of an earlier segment.

  int32_t end() const { return begin + length; }
  bool operator==(const Segment&) const = default;
};

// For each token, how many others it attends to.
inline std::vector<int32_t> places_in_rows(std::span<const Segment> segments) {
  std::vector<int32_t> places;
  std::vector<int32_t> ends;
  for (const Segment& segment : segments) {
    int32_t place = segment.parent == Segment::kNoParent ? 0 : ends[segment.parent];
    for (int32_t i = 0; i < segment.length; ++i) places.push_back(place++);
    ends.push_back(place);
  }
  return places;
}

// In a padded batch, the token of a position and the row of a prediction that only fill it up.
inline constexpr int32_t kPadding = -1;

// A run of a batch's predictions that belong to one example.
struct RowSpan {
  int32_t row = 0;
  int64_t first = 0;
  int64_t count = 0;
};

// What the model computes on: one run of tokens. Only a back end with fixed shapes pads it.
struct Batch {
  // One entry per token.
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;  // Continuing from the parent segment, or from 0.
  std::vector<uint64_t> noise;     // Keys dropout. The same however a step is split into batches.

  std::vector<Segment> segments;  // In order, covering every token.

  // One entry per prediction: the output at token `scored[i]` should be `targets[i]`.
  std::vector<int32_t> scored;
  std::vector<int32_t> targets;
  std::vector<int32_t> rows;  // Which of the step's examples the prediction belongs to.

  // The tokens of the step's longest document, which decide between LongRoPE's two scalings. With
  // 0, the batch's own positions decide.
  int64_t longest = 0;
  // Unless 0, the batch is this many equal parts that are each padded; see lanes.h.
  int64_t lanes = 0;

  int64_t size() const { return static_cast<int64_t>(tokens.size()); }

  std::vector<RowSpan> row_spans() const {
    std::vector<RowSpan> spans;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      if (rows[i] == kPadding) continue;
      if (spans.empty() || spans.back().row != rows[i]) spans.push_back({rows[i], i, 0});
      ++spans.back().count;
    }
    return spans;
  }
};

}  // namespace hone::data
