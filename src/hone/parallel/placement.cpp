#include "hone/parallel/placement.h"

#include <ATen/ops/cat.h>

namespace hone::parallel {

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
  Tensor part = piece.detach().contiguous();
  if (!borders.empty()) {
    const Tensor flat = part.new_empty({borders.back()});
    for (int shard = 0; shard < shards.size(); ++shard) {
      const Tensor run = flat.slice(0, borders[shard], borders[shard + 1]);
      if (shard == shards.rank()) run.copy_(part);
      shards.broadcast(run, shard);
    }
    part = flat;
  }
  if (cut.runs.empty()) return part.view(shape);

  Tensor all = part.new_empty(shape);
  for (int peer = 0; peer < peers.size(); ++peer) {
    const Tensors views = cut.views(all, peer, peers.size());
    std::vector<int64_t> sizes = shape;
    sizes[cut.dim] = 0;
    for (const Tensor& view : views) sizes[cut.dim] += view.size(cut.dim);
    const Tensor theirs = peer == peers.rank() ? part.view(sizes) : part.new_empty(sizes);
    peers.broadcast(theirs, peer);
    int64_t offset = 0;
    for (const Tensor& view : views) {
      view.copy_(theirs.narrow(cut.dim, offset, view.size(cut.dim)));
      offset += view.size(cut.dim);
    }
  }
  return all;
}

}  // namespace hone::parallel
