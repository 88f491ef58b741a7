#pragma once

#include <algorithm>

#include "hone/config/fields.h"

namespace hone::config {

struct Mesh {
  static constexpr int64_t kRest = -1;

  int64_t dp = 1;
  int64_t fsdp = 1;
  int64_t ep = 1;
  int64_t tp = 1;
  double timeout_seconds = 600;

  // An axis of -1 counts as 1 in both.
  int64_t size() const { return portions() * std::abs(tp); }
  int64_t portions() const { return std::abs(dp * fsdp * ep); }  // Each has rows of its own.
  bool has_open_axis() const { return std::min({dp, fsdp, ep, tp}) == kRest; }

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
    field("ep", ep, "Shards of each layer's experts, each with its own rows.")
        .at_most(1 << 14)
        .known_as({"expert"});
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
    for (const auto& [axis, size] : {std::pair{"dp", dp}, {"fsdp", fsdp}, {"ep", ep}, {"tp", tp}}) {
      if (size < 1 && size != kRest) written.refuse(axis, "use 1 or more, or -1 for the rest");
    }
  }
};

}  // namespace hone::config
