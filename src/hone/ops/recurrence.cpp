#include "hone/ops/recurrence.h"

#include <ATen/ops/cat.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"

namespace hone::ops {

namespace {

// One lane's rows, each filled up to whole chunks.
struct ChunkedLane {
  std::vector<int32_t> tokens;  // Or kNone.
  std::vector<float> continues;
};

std::vector<ChunkedLane> chunk_lanes(const Lineage& lineage) {
  std::vector<bool> is_parent(lineage.segments.size());
  for (const data::Segment& segment : lineage.segments) {
    if (segment.parent != data::Segment::kNoParent && segment.length > 0)
      is_parent[segment.parent] = true;
  }
  std::vector<ChunkedLane> lanes(lineage.lanes);
  for (size_t i = 0; i < is_parent.size(); ++i) {
    const data::Segment& last = lineage.segments[i];
    if (is_parent[i] || last.length == 0) continue;
    auto& [tokens, continues] = lanes[last.begin / (lineage.previous.size() / lineage.lanes)];
    const int64_t start = std::ssize(tokens);
    for (int32_t token = last.end() - 1; token != Lineage::kNone; token = lineage.previous[token])
      tokens.push_back(token);
    std::reverse(tokens.begin() + start, tokens.end());
    tokens.resize(round_up(std::ssize(tokens), kChunkTokens), Lineage::kNone);
    continues.push_back(0);
    continues.resize(tokens.size() / kChunkTokens, 1);
  }
  return lanes;
}

void place_chunks(const Backend& backend, Lineage& lineage) {
  std::vector<ChunkedLane> lanes = chunk_lanes(lineage);
  size_t chunks = 0;
  for (const ChunkedLane& lane : lanes) chunks = std::max(chunks, lane.continues.size());
  if (backend.lanes() > 0) chunks = std::bit_ceil(chunks);

  std::vector<int32_t> tokens;
  std::vector<float> is_filled;
  std::vector<float> continues;
  std::vector<int32_t> slots(lineage.previous.size());
  for (int32_t lane_start = 0; ChunkedLane& lane : lanes) {
    lane.tokens.resize(chunks * kChunkTokens, Lineage::kNone);
    lane.continues.resize(chunks, 0);
    continues.insert(continues.end(), lane.continues.begin(), lane.continues.end());
    for (const int32_t token : lane.tokens) {
      if (token != Lineage::kNone) slots[token] = static_cast<int32_t>(tokens.size());
      tokens.push_back(std::max(token, lane_start));
      is_filled.push_back(token != Lineage::kNone ? 1 : 0);
    }
    lane_start += static_cast<int32_t>(slots.size() / lanes.size());
  }
  lineage.tokens_in_slots = backend.upload_by_lane(index_tensor(tokens));
  lineage.is_filled = backend.upload_by_lane(float_tensor(is_filled).unsqueeze(1));
  lineage.continues = backend.upload_by_lane(float_tensor(continues).view({lineage.lanes, -1}));
  lineage.slots = backend.upload_by_lane(index_tensor(slots));
}

void place_earlier(const Backend& backend, int64_t taps, Lineage& lineage) {
  std::vector<int32_t> tokens(lineage.previous.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  std::vector<float> exists(tokens.size(), 1);
  for (int64_t distance = 1; distance < taps; ++distance) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      const int32_t before = lineage.previous[tokens[i]];
      if (before == Lineage::kNone) {
        exists[i] = 0;
      } else {
        tokens[i] = before;
      }
    }
    lineage.earlier.push_back(backend.upload_by_lane(index_tensor(tokens)));
    lineage.has_earlier.push_back(backend.upload_by_lane(float_tensor(exists).unsqueeze(1)));
  }
}

DeltaInputs in_fp32(const DeltaInputs& inputs) {
  require(inputs.key.size(1) % inputs.key_size == 0 &&
              inputs.heads() % (inputs.key.size(1) / inputs.key_size) == 0 &&
              inputs.value.size(1) % inputs.heads() == 0,
          "delta_rule: the keys and values do not fit {} heads", inputs.heads());
  Tensors all = inputs.tensors();
  for (Tensor& tensor : all) tensor = tensor.to(at::kFloat);
  return inputs.with(all);
}

}  // namespace

Lineage::Lineage(const Backend& backend, std::span<const data::Segment> all, int64_t lane_count,
                 int64_t taps)
    : segments(all.begin(), all.end()), lanes(std::max<int64_t>(lane_count, 1)) {
  std::vector<int32_t> lasts;
  for (const data::Segment& segment : segments) {
    int32_t last = segment.parent == data::Segment::kNoParent ? kNone : lasts[segment.parent];
    for (int32_t token = segment.begin; token < segment.end(); last = token++)
      previous.push_back(last);
    lasts.push_back(last);
  }
  place_earlier(backend, taps, *this);
  place_chunks(backend, *this);
}

Tensor convolve(const Context& context, const Tensor& x, const Tensor& weight,
                const std::shared_ptr<const Lineage>& lineage) {
  require(x.size(0) == std::ssize(lineage->previous) && x.size(1) == weight.size(1) &&
              weight.size(0) <= std::ssize(lineage->earlier) + 1,
          "convolve: the weight or the rows do not fit [{}, {}]", x.size(0), x.size(1));
  return context.backend->convolve(x.to(at::kFloat), weight, lineage);
}

Tensor delta_rule(const Context& context, const DeltaInputs& inputs,
                  const std::shared_ptr<const Lineage>& lineage) {
  require(inputs.value.size(0) == std::ssize(lineage->previous),
          "delta_rule: the segments do not cover {} tokens", inputs.value.size(0));
  return context.backend->delta_rule(in_fp32(inputs), lineage);
}

Tensor resume_convolution(const Context& context, const Tensor& x, const Tensor& weight,
                          int64_t length, Tensor& tails) {
  const Tensor own = x.to(at::kFloat).unflatten(0, {tails.size(0), -1});
  const Tensor window = at::cat({tails, own}, 1);
  Tensor out = own.mul(weight[-1]);
  for (int64_t tap = 0; tap < tails.size(1); ++tap)
    out = out.addcmul(window.narrow(1, tap, own.size(1)), weight[tap]);
  std::vector<int32_t> latest(tails.size(1));
  std::iota(latest.begin(), latest.end(), static_cast<int32_t>(length));
  tails = window.index_select(1, context.backend->upload(index_tensor(latest)));
  return out.flatten(0, 1);
}

Tensor resume_delta_rule(const Context& context, const DeltaInputs& inputs, int64_t length,
                         Tensor& states) {
  DeltaInputs own = in_fp32(inputs);
  if (const int64_t each = inputs.value.size(0) / states.size(0); length < each) {
    std::vector<float> counts(inputs.value.size(0));
    for (int64_t i = 0; i < std::ssize(counts); ++i) counts[i] = i % each < length ? 1 : 0;
    const Tensor mask = context.backend->upload(float_tensor(counts).unsqueeze(1));
    own.log_decay = own.log_decay.mul(mask);
    own.strength = own.strength.mul(mask);
  }
  return context.backend->resume_delta_rule(own, states);
}

}  // namespace hone::ops
