#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "hone/base/error.h"
#include "hone/ops/backend.h"
#include "hone/parallel/connection.h"
#include "hone/parallel/hosts.h"

// All that hone asks of c10d, whose headers no other file includes.
namespace hone::parallel {

// Returns once an operation is done or, on a GPU, once later kernels will find it done.
using Wait = std::function<void()>;

// A tensor whose rows are for one process after another, or from them.
struct Rows {
  Tensor values;
  std::vector<int64_t> counts;
};

// Collectives among some processes, on contiguous tensors of one device.
class Transport {
 public:
  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  virtual Wait all_reduce(const Tensor& values) = 0;
  virtual Wait broadcast(const Tensor& values, int from) = 0;
  // Only the two processes call it.
  virtual Wait send_recv(const Tensor& values, int from, int to) = 0;
  // Each process has its own one of `parts` already, and gets the others.
  virtual Wait all_gather(const Tensor& parts) = 0;
  // Adds to `total` the sum of everyone's part for this process. It may spoil `parts`.
  virtual Wait reduce_scatter(const Tensor& parts, const Tensor& total) = 0;
  // Sends the first sent.counts[0] rows to process 0, and so on, and receives rows likewise.
  virtual Wait all_to_all(const Rows& sent, const Rows& received) = 0;
};

// The key-value store through which processes find each other. Calls wait without a limit, which
// is the supervisor's to set.
class Store {
 public:
  // With a listening socket, this process serves it.
  explicit Store(const Hosts& hosts, int listener = -1);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store();

  void set(const std::string& key, std::string_view value);
  std::string wait_for(const std::string& key);
  std::optional<std::string> find(const std::string& key);
  // Returns once that many processes have called it.
  void wait_for_all(int processes);
  // Where this process serves it: nobody joins from now on.
  void stop_listening();

  struct Member {
    std::string group;  // A name of its own.
    int rank = 0;
    int size = 1;
  };
  // Gloo, which listens on `address`. Each pair of members then proves that it knows the secret.
  std::unique_ptr<Transport> join_on_cpu(const Member& member, const std::string& address);
  // NCCL, for the selected GPU. Without it, tensors go through memory and `on_cpu`. A wait for a
  // GPU looks like work to the supervisor, so this has a timeout of its own.
  std::unique_ptr<Transport> join_on_gpu(const Member& member, Transport& on_cpu,
                                         ops::Collectives& library, std::chrono::seconds timeout);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace hone::parallel
