#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Mesh {
  static constexpr int64_t kRest = -1;

  int64_t dp = 1;
  int64_t fsdp = 1;
  int64_t tp = 1;
  double timeout_seconds = 600;

  // For XLA, which uses every device of some slices. A mesh that is not given takes them all, and
  // where an axis takes the rest, dp goes across the slices. Any other size is an InputError.
  Mesh filling(int64_t devices, int64_t slices) const;

  void describe(Fields& field) {
    field("dp", dp, "Copies of the model, each with its own rows.")
        .at_most(1 << 16)
        .known_as({"data", "ddp"});
    field("fsdp", fsdp,
          "Shards of the weights, gradients and optimizer state, each with its own rows.")
        .at_most(1 << 16);
    field("tp", tp,
          "Shards of each layer's heads and MLP and of the vocabulary, with the same rows.")
        .at_most(1 << 16)
        .known_as({"tensor"});
    field("timeout_seconds", timeout_seconds,
          "How long a process waits for another before the run fails.")
        .at_least(1)
        .at_most(1e6)
        .known_as({"timeout"});
  }

  void check(const Written& written) const {
    for (const auto& [axis, size] : {std::pair{"dp", dp}, {"fsdp", fsdp}, {"tp", tp}}) {
      if (size < 1 && size != kRest) written.refuse(axis, "use 1 or more, or -1 for the rest");
    }
  }
};

}  // namespace hone::config
