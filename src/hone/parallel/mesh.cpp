#include "hone/parallel/mesh.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "hone/base/os/machine.h"
#include "hone/base/strings.h"

namespace hone::parallel {
namespace {

// Those whose ranks differ from this one by a multiple of `stride`, within a run of `size` such.
Group::Links links_along(const char* axis, int rank, int stride, int size, const Mesh::Join& join) {
  if (size == 1) return {};
  const int place = rank / stride % size;
  return join({fmt::format("{}{}", axis, rank - place * stride), place, size});
}

Group::Links unwatched(Group::Links links) {
  links.heartbeat = nullptr;
  return links;
}

LocalRank find_local_rank(const Group& everyone) {
  const Json own = {{"memory", memory_identity()},
                    {"cores", cores_identity()},
                    {"gpus", memory_identity() + environment("CUDA_VISIBLE_DEVICES").value_or("")}};
  const std::vector<Json> all = everyone.all_gather_object(own);
  const auto sharing = [&](const char* what, int among) {
    return static_cast<int>(std::count_if(all.begin(), all.begin() + among, [&](const Json& other) {
      return other[what] == own[what];
    }));
  };
  const int64_t memory = usable_memory() / sharing("memory", everyone.size());
  return {sharing("gpus", everyone.rank()),
          std::max(1, usable_cores() / sharing("cores", everyone.size())),
          std::ranges::min(everyone.all_gather_object(memory))};
}

void add_up(const std::vector<Json>& all, std::span<double> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = 0;
    for (const Json& list : all) values[i] += list[i].get<double>();
  }
}

std::optional<std::string> abort_in(const std::vector<Json>& messages) {
  std::optional<std::string> reason;
  for (const Json& message : messages) {
    if (message.is_string() && reason.value_or("").empty()) reason = message;
  }
  return reason;
}

}  // namespace

Mesh::Mesh(Members members, int rank, Heartbeat* heartbeat, Store* store, const Join& join)
    : shape_(members.shape),
      rank_(rank),
      controllers_(members.controllers),
      hosts_(members.hosts),
      heartbeat_(heartbeat),
      store_(store),
      everyone_(links_along("all", rank, 1, size(), join)),
      dp_(links_along("dp", rank, shape_.size() / shape_.dp, shape_.dp, join)),
      fsdp_(links_along("fsdp", rank, shape_.ep * shape_.tp, shape_.fsdp, join)),
      ep_(links_along("ep", rank, shape_.tp, shape_.ep, join)),
      tp_(links_along("tp", rank, 1, shape_.tp, join)),
      replica_(links_along("replica", rank, shape_.tp, shape_.fsdp * shape_.ep, join)),
      writers_(unwatched(links_along("writers", rank, 1, size(), join))),
      local_rank_(find_local_rank(everyone_)) {}

const Mesh& Mesh::alone() {
  static const Mesh mesh({}, 0, nullptr, nullptr, {});
  return mesh;
}

// A value travels in a list, and a abort as its bare reason.
std::vector<Json> Mesh::all_gather_object(const Json& value) const {
  scheduler_.drain();
  std::vector<Json> all = everyone_.all_gather_object(Json::array({value}));
  if (const auto reason = abort_in(all)) throw Abort(*reason);
  for (Json& message : all) message = Json(std::move(message[0]));
  return all;
}

std::string Mesh::abort(const std::string& reason) const {
  scheduler_.drain();
  return abort_in(everyone_.all_gather_object(reason)).value();
}

std::vector<Json> Mesh::by_portion(const Json& value) const {
  std::vector<Json> all = all_gather_object(lockstep().rank() == 0 ? value : Json());
  std::vector<Json> firsts;
  for (int rank = 0; rank < size(); rank += lockstep().size())
    firsts.push_back(std::move(all[rank]));
  return firsts;
}

void Mesh::sum(std::span<double> values) const {
  add_up(controllers_ > 1 ? by_portion(values) : all_gather_object(values), values);
}

void Mesh::sum_over_portions(std::span<double> values) const { add_up(by_portion(values), values); }

void Mesh::sum_over_portions(const Tensor& values) const {
  barrier();
  ep_.all_reduce(values);
  fsdp_.all_reduce(values);
  dp_.all_reduce(values);
}

void Mesh::leader_first(const std::function<void()>& work) const {
  if (is_leader()) work();
  barrier();
  if (!is_leader()) work();
  barrier();
}

void Mesh::with_long_timeout(const std::function<void()>& work) const {
  const auto count = [&](int change) {
    if (heartbeat_ != nullptr) heartbeat_->slow_jobs += change;
  };
  count(1);
  const auto restore = c10::make_scope_exit([&] { count(-1); });
  work();
}

void Mesh::mark_begun() const {
  if (heartbeat_ != nullptr) heartbeat_->has_begun = true;
}

}  // namespace hone::parallel
