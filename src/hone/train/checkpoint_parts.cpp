#include "hone/train/checkpoint_parts.h"

#include <c10/util/accumulate.h>

#include "hone/formats/safetensors.h"
#include "hone/train/progress.h"

namespace hone::train {

CheckpointParts::CheckpointParts(const Run& run, formats::Checkpoint pieces, const fs::path& folder)
    : mesh_(run.mesh), manifest_(std::move(pieces.manifest)) {
  if (mesh_.is_leader()) staged_.emplace(folder);
  staging_ = mesh_.broadcast(staged_ ? staged_->path().string() : "").get<std::string>();
  std::error_code unseen;
  const std::vector<Json> sees = mesh_.all_gather_object(fs::is_directory(staging_, unseen));
  for (int rank = 0; rank < mesh_.size(); ++rank) {
    if (sees[rank]) loads_.emplace_back(0, rank);
  }
  for (const auto& [file, tensors] : pieces.files) deal(run, file, tensors);
}

void CheckpointParts::deal(const Run& run, const std::string& file, const NamedTensors& pieces) {
  Deal& deal = deals_[file];
  deal.backend = run.context.backend;
  std::vector<std::pair<std::string, Tensor>> placed;
  for (const auto& [name, piece] : pieces) {
    if (placement_in(run, file, name) != nullptr) {
      placed.emplace_back(name, piece);
    } else if (const Tensor whole = deal.backend->replicated(piece); mesh_.is_leader()) {
      deal.own[name] = model::LazyTensor::of(
          whole.detach().to(at::kCPU, whole.scalar_type(), false, /*copy=*/true));
    }
  }
  // In the order in which a file holds them, so that each is wanted as it arrives.
  std::ranges::stable_sort(placed, std::greater(),
                           [](const auto& entry) { return entry.second.element_size(); });
  for (size_t i = 0; i < placed.size(); ++i) {
    const auto& [name, piece] = placed[i];
    const size_t local_rank = i % loads_.size();
    if (local_rank == 0) deal.rounds.emplace_back();
    std::ranges::sort(loads_.begin() + local_rank, loads_.end());
    auto& [load, writer] = loads_[local_rank];
    const parallel::Placement* placement = placement_in(run, file, name);
    load += c10::multiply_integers(placement->shape) * piece.element_size();
    deal.rounds.back().push_back({piece, placement, writer});
    if (writer != mesh_.rank()) continue;
    deal.own[name] = {placement->shape, piece.scalar_type(), [&deal] {
                        while (deal.arrived.empty()) deal.play_round();
                        Tensor next = std::move(deal.arrived.front());
                        deal.arrived.pop_front();
                        return next;
                      }};
  }
}

void CheckpointParts::Deal::play_round() {
  // The pieces are let go here, since only this thread may touch a device's.
  for (const auto& [piece, placement, writer] : std::exchange(rounds.at(played++), {})) {
    const Tensor whole = placement->whole_at(writer, backend->replicated(piece));
    if (!whole.defined()) continue;
    arrived.push_back(
        whole.to(at::kCPU, whole.scalar_type(), false, /*copy=*/!placement->is_divided()));
  }
}

void CheckpointParts::collect() {
  for (auto& [file, deal] : deals_) {
    while (deal.played < deal.rounds.size()) deal.play_round();
  }
}

Json CheckpointParts::write_own_files() {
  Json checksums = Json::object();
  for (auto& [file, deal] : deals_) {
    if (!deal.own.empty()) {
      const std::string name = formats::name_of_part(file, mesh_.rank());
      checksums[name] = formats::write_lazily(staging_ / name, deal.own);
    }
    while (deal.played < deal.rounds.size()) deal.play_round();
  }
  for (const auto& [name, checksum] : checksums.items())
    File(staging_ / name, File::Mode::kAppend).sync();
  return checksums;
}

void CheckpointParts::write() {
  const std::vector<Json> all = mesh_.writers().all_gather_object(write_own_files());
  if (!staged_) return;
  Json checksums = Json::object();
  for (const Json& some : all) checksums.update(some);
  formats::write_manifest(manifest_, checksums, staged_->path());
  staged_->commit();
}

}  // namespace hone::train
