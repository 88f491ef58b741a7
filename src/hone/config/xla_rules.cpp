#include "hone/config/xla_rules.h"

#include <fmt/format.h>

namespace hone::config {

std::optional<std::string> find_key_idle_under_xla(const Config& config) {
  if (config.train.kernels != Kernels::kFused)
    return "train.kernels: XLA makes its own; remove the key, or use another device";
  if (config.train.remat == Remat::kNone)
    return "train.remat: XLA computes every layer again; remove the key, or use another device";
  return std::nullopt;
}

std::optional<std::string> note_on_idle_lanes(const Config& config, int64_t lanes) {
  if (config.data.batch_size >= lanes) return std::nullopt;
  return fmt::format(
      "data.batch_size: the mesh divides {} rows among {} devices, so the others compute only "
      "padding; raise it, or use fewer devices",
      config.data.batch_size, lanes);
}

}  // namespace hone::config
