#pragma once

#include <nlohmann/json.hpp>

#include "hone/base/json.h"
#include "hone/ops/tensor_parallel.h"
#include "hone/parallel/heartbeat.h"
#include "hone/parallel/transport.h"

namespace hone::parallel {

// Some of a run's processes. Each makes the same calls in the same order, and in a group of one
// they cost nothing. Tensors are contiguous.
class Group final : public ops::TpGroup {
 public:
  struct Links {
    int rank = 0;
    int size = 1;
    std::unique_ptr<Transport> cpu;
    std::function<std::unique_ptr<Transport>(Transport& cpu)> join_on_gpu;  // On first use.
    Heartbeat* heartbeat = nullptr;  // Where waits are marked.
  };

  Group() = default;
  explicit Group(Links links) : links_(std::move(links)) {}

  int rank() const { return links_.rank; }
  int size() const override { return links_.size; }

  void all_reduce(const Tensor& values) const override;
  void all_reduce_each(const Tensors& all) const;
  Tensor all_gather(const Tensor& values) const override;
  void broadcast(const Tensor& values, int from) const;
  // Only the two call it.
  void send_recv(const Tensor& values, int from, int to) const;
  // Everyone's value, in order. NaN and bytes that are not UTF-8 arrive unchanged.
  std::vector<Json> all_gather_object(const Json& value) const;

  // Of each tensor, sends sent[r] rows to rank r, and gives those that arrive, received[r] from it.
  Tensors all_to_all(const Tensors& all, const std::vector<int64_t>& sent,
                     const std::vector<int64_t>& received) const;

  // As Transport's, on [size, n], in a group of several.
  Wait start_all_gather(const Tensor& parts) const;
  Wait start_reduce_scatter(const Tensor& parts, const Tensor& total) const;

 private:
  Transport& transport_for(const Tensor& values) const;
  Wait watched(Wait wait) const;

  Links links_;
  mutable std::unique_ptr<Transport> gpu_;
};

}  // namespace hone::parallel
