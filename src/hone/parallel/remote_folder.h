#pragma once

#include "hone/base/files.h"
#include "hone/parallel/mesh.h"

namespace hone::parallel {

// Some files of one of the leader's folders, for every process to read. A host that does not share
// the leader's disk is sent a copy, which lasts as long as this object.
class RemoteFolder {
 public:
  // A collective, at which the leader's arguments count. `parts` are files or folders within
  // `root`, and may be absent. Where `witness` reads as it does for the leader, nothing is sent.
  RemoteFolder(const Mesh& mesh, const fs::path& root, const std::vector<fs::path>& parts,
               const fs::path& witness);

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  std::optional<StagedFolder> copy_;
};

}  // namespace hone::parallel
