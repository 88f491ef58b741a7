#include "hone/parallel/placement.h"

#include <ATen/ops/cat.h>

namespace hone::parallel {
namespace {

constexpr int kEveryPeer = -1;

// Each shard's run of a peer's part.
std::vector<std::pair<int, Tensor>> runs_of(const Placement& placement, const Tensor& part) {
  const std::vector<int64_t>& borders = placement.borders;
  if (borders.empty()) return {{0, part.view(-1)}};
  std::vector<std::pair<int, Tensor>> runs;
  for (int shard = 0; shard + 1 < std::ssize(borders); ++shard) {
    runs.emplace_back(shard, part.view(-1).slice(0, borders[shard], borders[shard + 1]));
  }
  return runs;
}

// A new whole tensor, from the peers' parts that `fill` writes.
Tensor assemble(const Placement& placement, const Tensor& like,
                const std::function<void(const Tensor& part, int peer)>& fill) {
  const Cut& cut = placement.cut;
  const int peers = placement.mesh->peers().size();
  Tensor all = like.new_empty(placement.shape);
  if (cut.runs.empty()) fill(all, kEveryPeer);
  for (int peer = 0; !cut.runs.empty() && peer < peers; ++peer) {
    const Tensor part = cut.part(all, peer, peers).contiguous();
    fill(part, peer);
    int64_t offset = 0;
    for (const Tensor& view : cut.views(all, peer, peers)) {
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
  return mesh->replicas().rank() == 0 && (!borders.empty() || mesh->shards().rank() == 0) &&
         (!cut.runs.empty() || mesh->peers().rank() == 0);
}

Tensor Placement::piece(const Tensor& whole) const {
  Tensor part = cut.part(whole.detach(), mesh->peers().rank(), mesh->peers().size());
  if (borders.empty()) return part;
  const int shard = mesh->shards().rank();
  return part.reshape(-1).slice(0, borders[shard], borders[shard + 1]);
}

Tensor Placement::whole(const Tensor& piece) const {
  const Group& shards = mesh->shards();
  const Group& peers = mesh->peers();
  if (!is_divided()) return piece.detach();
  return assemble(*this, piece, [&](const Tensor& part, int peer) {
    if (peer == kEveryPeer || peer == peers.rank()) {
      for (const auto& [shard, run] : runs_of(*this, part)) {
        if (borders.empty() || shard == shards.rank()) run.copy_(piece.detach().flatten());
        if (!borders.empty()) shards.broadcast(run, shard);
      }
    }
    if (peer != kEveryPeer) peers.broadcast(part, peer);
  });
}

Tensor Placement::whole_at(int rank, const Tensor& piece) const {
  const auto [dp, fsdp, tp] = mesh->shape();
  // Of those with the same values, the one nearest to `rank` sends them.
  const auto source = [&](int shard, int peer) {
    const int row = borders.empty() ? rank / tp : rank / tp / fsdp * fsdp + shard;
    return row * tp + (peer == kEveryPeer ? rank % tp : peer);
  };
  const Tensor own = piece.detach().flatten();
  if (rank != mesh->rank()) {
    if (source(mesh->shards().rank(), cut.runs.empty() ? kEveryPeer : mesh->peers().rank()) ==
        mesh->rank()) {
      mesh->everyone().pass(own, mesh->rank(), rank);
    }
    return {};
  }
  return assemble(*this, piece, [&](const Tensor& part, int peer) {
    for (const auto& [shard, run] : runs_of(*this, part)) {
      if (source(shard, peer) == rank) {
        run.copy_(own);
      } else {
        mesh->everyone().pass(run, source(shard, peer), rank);
      }
    }
  });
}

}  // namespace hone::parallel
