#include "hone/parallel/sharded_weights.h"

#include <ATen/ops/zeros.h>
#include <c10/util/accumulate.h>

#include <algorithm>

#include "hone/base/integers.h"
#include "hone/base/profile.h"

namespace hone::parallel {
namespace {

constexpr int64_t kAlignment = 256;  // Bytes; what cuBLAS likes, and a multiple of a cache line.

int64_t bytes_of(const ShardedWeights::Entry& entry) {
  return c10::multiply_integers(entry.shape) * static_cast<int64_t>(c10::elementSize(entry.type));
}

// With a version of its own: autograd must not take a gather for a change.
Tensor typed_view(const Tensor& bytes, int64_t begin, int64_t end, at::ScalarType type,
                  at::IntArrayRef shape) {
  return bytes.slice(0, begin, end).view(type).view(shape).variable_data();
}

at::ScalarType rounded_type_of(const ShardedWeights::Entries& entries) {
  at::ScalarType type = at::kFloat;
  for (const ShardedWeights::Entry& entry : entries) {
    if (!entry.is_trained) continue;
    type = entry.rounded;
    if (type == at::kFloat) break;
  }
  return type;
}

void complete(Wait& wait) {
  if (wait) std::exchange(wait, nullptr)();
}

}  // namespace

ShardedWeights::ShardedWeights(const Group& shards, at::Device device,
                               const std::vector<Entries>& units)
    : shards_(shards), units_(units.size()) {
  const auto zeros = [&](int64_t bytes) {
    return at::zeros({bytes}, at::TensorOptions(device).dtype(at::kByte));
  };
  for (int64_t unit = 0; unit <= layers(); ++unit) {
    std::array<int64_t, kKinds> totals{};
    for (const Entry& entry : units[unit]) {
      totals[entry.is_trained ? kTrained : kFrozen] += round_up(bytes_of(entry), kAlignment);
    }
    totals[kGradients] = totals[kTrained];
    units_[unit].rounded = rounded_type_of(units[unit]);
    for (int kind = 0; kind < kKinds; ++kind) {
      const int64_t all = round_up(totals[kind], kAlignment * shards.size());
      units_[unit].shards[kind] = zeros(all / shards.size());
      Tensor& buffer = buffer_of(unit).bytes[kind];
      const int64_t gathered = all / units_[unit].shrinkage(kind);
      if (!buffer.defined() || buffer.numel() < gathered) buffer = zeros(gathered);
    }
  }
  for (int64_t unit = 0; unit <= layers(); ++unit) lay_out(unit, units[unit]);
}

void ShardedWeights::lay_out(int64_t unit, const Entries& entries) {
  std::array<int64_t, kKinds> filled{};
  for (const Entry& entry : entries) {
    const Kind kind = entry.is_trained ? kTrained : kFrozen;
    const int64_t begin = filled[kind];
    const int64_t end = begin + bytes_of(entry);
    filled[kind] = round_up(end, kAlignment);
    const int64_t each = units_[unit].shards[kind].numel();
    const int64_t own = each * shards_.rank();
    const auto in_buffer = [&](Kind of) {
      const int64_t by = units_[unit].shrinkage(of);
      return typed_view(buffer_of(unit).bytes[of], begin / by, end / by,
                        of == kTrained ? units_[unit].rounded : entry.type, entry.shape);
    };
    const auto in_shard = [&](Kind of) {
      return typed_view(units_[unit].shards[of], std::clamp<int64_t>(begin - own, 0, each),
                        std::clamp<int64_t>(end - own, 0, each), entry.type, -1);
    };
    Place& place = units_[unit].places.emplace_back(in_buffer(kind), in_shard(kind));
    for (int rank = 0; rank <= shards_.size(); ++rank) {
      place.borders.push_back((std::clamp(each * rank, begin, end) - begin) /
                              place.shard.element_size());
    }
    if (!entry.is_trained) continue;
    place.gathered.requires_grad_().mutable_grad() = in_buffer(kGradients);
    place.shard.requires_grad_().mutable_grad() = in_shard(kGradients);
  }
}

Tensor ShardedWeights::parts_of(int64_t unit, Kind kind) {
  const int64_t each = units_[unit].shards[kind].numel() / units_[unit].shrinkage(kind);
  return buffer_of(unit)
      .bytes[kind]
      .slice(0, 0, each * shards_.size())
      .view({shards_.size(), each});
}

void ShardedWeights::request(int64_t unit) {
  Buffer& buffer = buffer_of(unit);
  if (std::exchange(buffer.unit, unit) == unit) return;
  for (const Kind kind : {kFrozen, kTrained}) {
    const Tensor parts = parts_of(unit, kind);
    if (parts.numel() == 0) continue;
    const Tensor& own = units_[unit].shards[kind];
    kind == kTrained ? parts[shards_.rank()].view(units_[unit].rounded).copy_(own.view(at::kFloat))
                     : parts[shards_.rank()].copy_(own);
    buffer.arriving.push_back(shards_.start_all_gather(parts));
  }
}

void ShardedWeights::await(int64_t unit) {
  const profile::Zone zone("all-gather");
  request(unit);
  for (const Wait& wait : std::exchange(buffer_of(unit).arriving, {})) wait();
}

void ShardedWeights::send_gradients(int64_t unit) {
  const Tensor parts = parts_of(unit, kGradients);
  if (parts.numel() == 0) return;
  const Wait wait = shards_.start_reduce_scatter(parts.view(at::kFloat),
                                                 units_[unit].shards[kGradients].view(at::kFloat));
  buffer_of(unit).leaving = [wait, parts] {
    wait();
    parts.view(at::kFloat).zero_();
  };
}

void ShardedWeights::enter(int64_t layer, Direction direction) {
  await(layer);
  const int64_t next = direction == Direction::kForward ? layer + 1 : layer - 1;
  if (next >= 0 && next < layers()) request(next);
  complete(buffer_of(layer).leaving);
}

void ShardedWeights::leave(int64_t layer, Direction direction) {
  if (direction == Direction::kBackward) send_gradients(layer);
}

void ShardedWeights::end_pass() {
  for (Buffer& buffer : buffers_) complete(buffer.leaving);
}

void ShardedWeights::forget() {
  for (Buffer& buffer : buffers_) buffer.unit = -1;
}

void ShardedWeights::reduce_table_gradients() {
  send_gradients(layers());
  complete(buffer_of(layers()).leaving);
}

}  // namespace hone::parallel
