#pragma once

#include <span>

#include "hone/data/batching.h"
#include "hone/parallel/pass_scheduler.h"
#include "hone/parallel/shape.h"

namespace hone::parallel {

// Some process gave up the work that all were doing.
struct Abort : std::exception {
  explicit Abort(std::string why) : reason(std::move(why)) {}

  std::string reason;  // The first that is not empty, if any is.
};

// This process among the others that its machine runs.
struct LocalRank {
  int index = 0;       // Among those that see the same GPUs.
  int cores = 1;       // Its part of them.
  int64_t memory = 0;  // Its part of the machine's, on the machine where that is least.
};

// A run's processes, as one of them sees them.
class Mesh {
 public:
  // Links this process to a group. `rank` and `size` count within it.
  using Join = std::function<Group::Links(const Store::Member& member)>;

  struct Members {
    Shape shape;
    // Under XLA, which has the mesh to itself, the shape is that of one process. Each host then has
    // one controller, and all of them run the same programs on the same, whole tensors.
    int controllers = 1;
    int hosts = 1;
  };

  Mesh(Members members, int rank, Heartbeat* heartbeat, Store* store, const Join& join);
  Mesh(const Mesh&) = delete;
  Mesh& operator=(const Mesh&) = delete;
  ~Mesh() = default;

  static const Mesh& alone();

  const Shape& shape() const { return shape_; }
  int rank() const { return rank_; }
  int controllers() const { return controllers_; }
  int size() const { return shape_.size() * controllers_; }
  // Rank 0, which writes the run's logs and speaks to the user.
  bool is_leader() const { return rank_ == 0; }
  int first_rank_of_host() const { return rank_ - rank_ % (size() / hosts_); }
  const LocalRank& local_rank() const { return local_rank_; }
  // Which of a step's rows are this process's, and those of the others in lockstep().
  data::Portion portion() const { return {rank_ / lockstep().size(), shape_.portions()}; }

  const Group& everyone() const { return everyone_; }
  const Group& dp() const { return dp_; }
  const Group& fsdp() const { return fsdp_; }
  const Group& ep() const { return ep_; }
  const Group& tp() const { return tp_; }
  // Those that compute each micro-batch together.
  const Group& lockstep() const { return controllers_ > 1 ? everyone_ : tp_; }
  // Everyone again, for the thread that writes checkpoints.
  const Group& writers() const { return writers_; }
  PassScheduler& scheduler() const { return scheduler_; }
  // Both are null in a process that is alone.
  Store* store() const { return store_; }
  Heartbeat* heartbeat() const { return heartbeat_; }

  // Each of the following is a collective of all processes, whatever passes each has run since the
  // last. If one has withdrawn instead, the others get a Abort.
  std::vector<Json> all_gather_object(const Json& value) const;
  void barrier() const { all_gather_object(nullptr); }
  Json broadcast(const Json& value) const { return all_gather_object(value)[0]; }
  // One value for each portion, from the first of its ranks.
  std::vector<Json> by_portion(const Json& value) const;
  // Controllers have the same values, which count once.
  void sum(std::span<double> values) const;
  void sum_over_portions(std::span<double> values) const;
  // The same for a tensor, in place and on its device.
  void sum_over_portions(const Tensor& values) const;
  // Gives the Abort's reason.
  std::string abort(const std::string& reason) const;

  // The leader does the work before the others, who then find its downloads and caches. It alone
  // meets an error that all would.
  void leader_first(const std::function<void()>& work) const;
  // Work that waits for a disk or a network, and for which the timeout is longer.
  void with_long_timeout(const std::function<void()>& work) const;
  // From now on, a signal to any host saves the run.
  void mark_begun() const;

 private:
  Shape shape_;
  int rank_;
  int controllers_;
  int hosts_;
  Heartbeat* heartbeat_;
  Store* store_;
  Group everyone_;
  Group dp_;
  Group fsdp_;
  Group ep_;
  Group tp_;
  Group replica_;  // Along fsdp and ep: those whose passes need each other.
  Group writers_;
  mutable PassScheduler scheduler_{replica_};
  LocalRank local_rank_;
};

}  // namespace hone::parallel
