#include "hone/train/task.h"

#include <fmt/format.h>

#include "hone/model/deferred.h"
#include "hone/model/sharding.h"
#include "hone/model/wide_layers.h"
#include "hone/train/callback.h"

namespace hone::train {

formats::Content TaskSetup::content() const {
  return mesh.size() == 1 && backend.device().is_cpu() ? formats::Content::kWeights
                                                       : formats::Content::kDeferred;
}

model::Decoder& TaskSetup::place(model::Decoder& decoder, ops::Precision precision) const {
  const config::Names wide = config.train.precision == config::Precision::kInt8
                                 ? model::find_wide_layers(decoder)
                                 : config::Names();
  if (is_deferred(decoder)) model::shard(decoder, mesh, backend, precision);
  model::set_wide_layers(decoder, wide);
  return decoder;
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
