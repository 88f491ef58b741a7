#include "hone/parallel/mesh.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "hone/base/machine.h"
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
  links.pulse = nullptr;
  return links;
}

Seat take_seat(const Group& everyone) {
  const Json own = {{"memory", memory_identity()},
                    {"cores", cores_identity()},
                    {"gpus", memory_identity() + environment("CUDA_VISIBLE_DEVICES").value_or("")}};
  const std::vector<Json> all = everyone.exchange(own);
  const auto sharing = [&](const char* what, int among) {
    return static_cast<int>(std::count_if(all.begin(), all.begin() + among, [&](const Json& other) {
      return other[what] == own[what];
    }));
  };
  const int64_t memory = usable_memory() / sharing("memory", everyone.size());
  return {sharing("gpus", everyone.rank()),
          std::max(1, usable_cores() / sharing("cores", everyone.size())),
          std::ranges::min(everyone.exchange(memory))};
}

void add_up(const std::vector<Json>& all, std::span<double> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = 0;
    for (const Json& list : all) values[i] += list[i].get<double>();
  }
}

std::optional<std::string> withdrawal_in(const std::vector<Json>& messages) {
  std::optional<std::string> reason;
  for (const Json& message : messages) {
    if (message.is_string() && reason.value_or("").empty()) reason = message;
  }
  return reason;
}

}  // namespace

Mesh::Mesh(Shape shape, int rank, int hosts, Pulse* pulse, const Join& join)
    : shape_(shape),
      rank_(rank),
      hosts_(hosts),
      pulse_(pulse),
      everyone_(links_along("all", rank, 1, shape.size(), join)),
      replicas_(links_along("dp", rank, shape.fsdp * shape.tp, shape.dp, join)),
      shards_(links_along("fsdp", rank, shape.tp, shape.fsdp, join)),
      peers_(links_along("tp", rank, 1, shape.tp, join)),
      writers_(unwatched(links_along("writers", rank, 1, shape.size(), join))),
      seat_(take_seat(everyone_)) {}

const Mesh& Mesh::alone() {
  static const Mesh mesh({}, 0, 1, nullptr, {});
  return mesh;
}

// A value travels in a list, and a withdrawal as its bare reason.
std::vector<Json> Mesh::exchange(const Json& value) const {
  turns_.serve_the_rest();
  std::vector<Json> all = everyone_.exchange(Json::array({value}));
  if (const auto reason = withdrawal_in(all)) throw Withdrawal(*reason);
  for (Json& message : all) message = Json(std::move(message[0]));
  return all;
}

std::string Mesh::withdraw(const std::string& reason) const {
  turns_.serve_the_rest();
  return withdrawal_in(everyone_.exchange(reason)).value();
}

std::vector<Json> Mesh::by_portion(const Json& value) const {
  std::vector<Json> all = exchange(peers_.rank() == 0 ? value : Json());
  std::vector<Json> firsts;
  for (int rank = 0; rank < size(); rank += shape_.tp) firsts.push_back(std::move(all[rank]));
  return firsts;
}

void Mesh::sum(std::span<double> values) const { add_up(exchange(values), values); }

void Mesh::sum_over_portions(std::span<double> values) const { add_up(by_portion(values), values); }

void Mesh::leader_first(const std::function<void()>& work) const {
  if (is_leader()) work();
  meet();
  if (!is_leader()) work();
  meet();
}

void Mesh::patiently(const std::function<void()>& work) const {
  const auto count = [&](int change) {
    if (pulse_ != nullptr) pulse_->slow_jobs += change;
  };
  count(1);
  const auto restore = c10::make_scope_exit([&] { count(-1); });
  work();
}

void Mesh::mark_begun() const {
  if (pulse_ != nullptr) pulse_->has_begun = true;
}

}  // namespace hone::parallel
