#pragma once

#include <cstdint>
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

// What the model computes on: one run of tokens without padding.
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

  int64_t size() const { return static_cast<int64_t>(tokens.size()); }
};

}  // namespace hone::data
