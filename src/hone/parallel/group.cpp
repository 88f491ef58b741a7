#include "hone/parallel/group.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include <cstring>
#include <numeric>

namespace hone::parallel {

Transport& Group::transport_for(const Tensor& values) const {
  require(values.is_contiguous(), "only a contiguous tensor can be sent");
  if (values.is_cpu()) return *links_.cpu;
  if (!gpu_) gpu_ = links_.join_on_gpu(*links_.cpu);
  return *gpu_;
}

Wait Group::watched(Wait wait) const {
  return [wait = std::move(wait), heartbeat = links_.heartbeat] {
    const Waiting waiting(heartbeat);
    wait();
  };
}

void Group::all_reduce(const Tensor& values) const {
  if (size() > 1) watched(transport_for(values).all_reduce(values))();
}

void Group::all_reduce_each(const Tensors& all) const {
  if (size() == 1) return;
  constexpr int64_t kWorthAMessage = 1 << 18;
  constexpr int64_t kFullBucket = 1 << 22;
  std::vector<Wait> waits;
  Tensors bucket;
  int64_t filled = 0;
  const auto send_bucket = [&] {
    const Tensor flat = at::cat(bucket);
    all_reduce(flat);
    for (const Tensor& values : std::exchange(bucket, {})) {
      values.copy_(flat.narrow(0, flat.numel() - filled, values.numel()));
      filled -= values.numel();
    }
  };
  for (const Tensor& values : all) {
    if (values.numel() >= kWorthAMessage) {
      waits.push_back(watched(transport_for(values).all_reduce(values)));
    } else if (values.numel() > 0) {
      bucket.push_back(values.view(-1));
      filled += values.numel();
    }
    if (filled >= kFullBucket) send_bucket();
  }
  if (filled > 0) send_bucket();
  for (const Wait& wait : waits) wait();
}

Tensor Group::all_gather(const Tensor& values) const {
  std::vector<int64_t> shape = values.sizes().vec();
  shape.insert(shape.begin(), size());
  Tensor all = values.new_empty(shape);
  all[rank()].copy_(values);
  if (size() > 1) start_all_gather(all.view({size(), -1}))();
  return all;
}

void Group::broadcast(const Tensor& values, int from) const {
  if (size() > 1 && values.numel() > 0) watched(transport_for(values).broadcast(values, from))();
}

void Group::send_recv(const Tensor& values, int from, int to) const {
  if (values.numel() > 0) watched(transport_for(values).send_recv(values, from, to))();
}

std::vector<Json> Group::all_gather_object(const Json& value) const {
  if (size() == 1) return {value};
  const std::vector<uint8_t> own = Json::to_cbor(value);
  // Each sends its length and as much as fits. Most messages fit the first time.
  for (int64_t room = 248;;) {
    const Tensor message = at::zeros({room + 8}, at::kByte);
    *static_cast<int64_t*>(message.data_ptr()) = std::ssize(own);
    std::memcpy(message.data_ptr<uint8_t>() + 8, own.data(), std::min(room, std::ssize(own)));
    const Tensor all = all_gather(message);
    const Tensor lengths = all.view(at::kLong).select(1, 0);
    if (const auto longest = lengths.max().item<int64_t>(); longest > room) {
      room = (longest + 7) / 8 * 8;
      continue;
    }
    std::vector<Json> values;
    for (int from = 0; from < size(); ++from) {
      const uint8_t* start = all[from].const_data_ptr<uint8_t>() + 8;
      values.push_back(Json::from_cbor(start, start + lengths[from].item<int64_t>()));
    }
    return values;
  }
}

Tensors Group::all_to_all(const Tensors& all, const std::vector<int64_t>& sent,
                          const std::vector<int64_t>& received) const {
  Tensors arrived;
  std::vector<Wait> waits;
  for (const Tensor& values : all) {
    std::vector<int64_t> shape = values.sizes().vec();
    shape[0] = std::reduce(received.begin(), received.end());
    arrived.push_back(values.new_empty(shape));
    waits.push_back(
        watched(transport_for(values).all_to_all({values, sent}, {arrived.back(), received})));
  }
  for (const Wait& wait : waits) wait();
  return arrived;
}

Wait Group::start_all_gather(const Tensor& parts) const {
  return watched(transport_for(parts).all_gather(parts));
}

Wait Group::start_reduce_scatter(const Tensor& parts, const Tensor& total) const {
  return watched(transport_for(parts).reduce_scatter(parts, total));
}

}  // namespace hone::parallel
