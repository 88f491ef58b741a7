#include "hone/parallel/placement.h"

#include <ATen/ops/cat.h>

namespace hone::parallel {
namespace {

constexpr int kAll = -1;

bool receives(const Group& group, int to) { return to == kAll || to == group.rank(); }

void deliver(const Group& group, const Tensor& values, int from, int to) {
  if (to == kAll) {
    group.broadcast(values, from);
  } else if (from != to) {
    group.send_recv(values, from, to);
  }
}

// This peer's part, flat, for the shard `to`.
Tensor join_runs(const Placement& placement, const Tensor& piece, int to) {
  const Group& shards = placement.mesh->fsdp();
  const std::vector<int64_t>& borders = placement.borders;
  const Tensor own = piece.detach().flatten();
  if (borders.empty()) return receives(shards, to) ? own : Tensor();
  if (!receives(shards, to)) {
    deliver(shards, own, shards.rank(), to);
    return {};
  }
  Tensor part = own.new_empty({borders.back()});
  for (int shard = 0; shard < shards.size(); ++shard) {
    const Tensor run = part.slice(0, borders[shard], borders[shard + 1]);
    if (shard == shards.rank()) run.copy_(own);
    deliver(shards, run, shard, to);
  }
  return part;
}

// The whole tensor, for the peer `to`.
Tensor join_parts(const Placement& placement, const Tensor& own, int to) {
  const Group& peers = placement.mesh->tp();
  const Cut& cut = placement.cut;
  if (cut.runs.empty()) return own.view(placement.shape);
  if (!receives(peers, to)) {
    deliver(peers, own, peers.rank(), to);
    return {};
  }
  Tensor all = own.new_empty(placement.shape);
  for (int peer = 0; peer < peers.size(); ++peer) {
    const Tensor part = cut.part(all, peer, peers.size()).contiguous();
    if (peer == peers.rank()) part.view(-1).copy_(own);
    deliver(peers, part, peer, to);
    int64_t offset = 0;
    for (const Tensor& view : cut.views(all, peer, peers.size())) {
      if (!part.is_alias_of(all)) view.copy_(part.narrow(cut.dim, offset, view.size(cut.dim)));
      offset += view.size(cut.dim);
    }
  }
  return all;
}

}  // namespace

Tensors Cut::views(const Tensor& whole, int peer, int peers) const {
  if (runs.empty()) return {whole};
  Tensors parts;
  int64_t offset = 0;
  for (const int64_t size : runs) {
    parts.push_back(
        whole.slice(dim, offset + start(size, peer, peers), offset + start(size, peer + 1, peers)));
    offset += size;
  }
  return parts;
}

Tensor Cut::part(const Tensor& whole, int peer, int peers) const {
  const Tensors parts = views(whole, peer, peers);
  return parts.size() == 1 ? parts[0] : at::cat(parts, dim);
}

bool Placement::is_first_copy() const {
  return mesh->dp().rank() == 0 && mesh->ep().rank() == ep_rank.value_or(0) &&
         (!borders.empty() || mesh->fsdp().rank() == 0) &&
         (!cut.runs.empty() || mesh->tp().rank() == 0);
}

Tensor Placement::piece(const Tensor& whole) const {
  if (is_elsewhere()) return whole.new_empty({0});
  Tensor part = cut.part(whole.detach(), mesh->tp().rank(), mesh->tp().size());
  if (borders.empty()) return part;
  const int shard = mesh->fsdp().rank();
  return part.reshape(-1).slice(0, borders[shard], borders[shard + 1]);
}

Tensor Placement::whole(const Tensor& piece) const {
  if (!is_divided()) return piece.detach();
  Tensor all = is_elsewhere() ? piece.new_empty(shape)
                              : join_parts(*this, join_runs(*this, piece, kAll), kAll);
  if (ep_rank) mesh->ep().broadcast(all, *ep_rank);
  return all;
}

// Only the replica that `rank` belongs to takes part.
Tensor Placement::whole_at(int rank, const Tensor& piece) const {
  if (mesh->controllers() > 1) return rank == mesh->rank() ? piece.detach() : Tensor();
  const auto [dp, fsdp, ep, tp] = mesh->shape();
  if (rank / (fsdp * ep * tp) != mesh->dp().rank()) return {};
  if (cut.runs.empty() && rank % tp != mesh->tp().rank()) return {};
  const int to = rank / tp % ep;
  const int from = ep_rank.value_or(to);
  Tensor all;
  if (mesh->ep().rank() == from) {
    all = join_runs(*this, piece, rank / (ep * tp) % fsdp);
    if (all.defined()) all = join_parts(*this, all, rank % tp);
  } else if (rank == mesh->rank()) {
    all = piece.new_empty(shape);
  }
  if (all.defined()) deliver(mesh->ep(), all, from, to);
  return rank == mesh->rank() ? all : Tensor();
}

}  // namespace hone::parallel
