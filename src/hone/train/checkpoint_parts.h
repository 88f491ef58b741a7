#pragma once

#include <deque>

#include "hone/formats/checkpoint.h"
#include "hone/train/run.h"

namespace hone::train {

// A checkpoint that a mesh writes. Each tensor is put together and written whole by one process, so
// the files do not depend on the mesh's shape. The writers are those that see the leader's folder.
class CheckpointParts {
 public:
  // A collective. The tensors are this process's pieces.
  CheckpointParts(const Run& run, formats::Checkpoint pieces, const fs::path& folder);

  // Copies this process's tensors, after which the run may go on beside write().
  void collect();
  // Without collect(), it holds one tensor at a time. The folder appears when all have written.
  void write();

 private:
  // One file's tensors.
  struct Deal {
    struct Hand {
      Tensor piece;
      const parallel::Placement* placement;
      int writer;
    };
    std::vector<std::vector<Hand>> rounds;  // With at most one tensor for each writer.
    const ops::Backend* backend = nullptr;
    size_t played = 0;
    model::LazyTensors own;
    std::deque<Tensor> arrived;

    void play_round();
  };

  void deal(const Run& run, const std::string& file, const NamedTensors& pieces);
  Json write_own_files();

  const parallel::Mesh& mesh_;
  Json manifest_;
  std::optional<StagedFolder> staged_;  // The leader's.
  fs::path staging_;
  std::vector<std::pair<int64_t, int>> loads_;  // Each writer's bytes so far, and its rank.
  std::map<std::string, Deal> deals_;
};

}  // namespace hone::train
