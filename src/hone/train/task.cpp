#include "hone/train/task.h"

#include <fmt/format.h>

#include "hone/base/signals.h"
#include "hone/train/callback.h"

namespace hone::train {

void abandon_step_if_stopped() {
  if (StopSignals::received()) throw StepAbandoned();
}

std::unique_ptr<Callback> Task::make_callback() { return nullptr; }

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
