#include "hone/train/task.h"

#include <fmt/format.h>

namespace hone::train {

Metrics Evaluation::flat() const {
  Metrics metrics;
  if (sets.empty()) return metrics;
  for (const auto& [name, value] : overall.entries()) metrics.set("eval_" + name, value);
  if (sets.size() == 1 && sets[0].first == config::Data::kUnnamedSet) return metrics;
  for (const auto& [set, figures] : sets) {
    for (const auto& [name, value] : figures.entries()) {
      metrics.set(fmt::format("eval_{}_{}", set, name), value);
    }
  }
  return metrics;
}

}  // namespace hone::train
