#include "hone/tasks/scoring.h"

#include "hone/ops/cross_entropy.h"

namespace hone::tasks {

Outputs training_outputs(const train::Pass& pass, const data::Batch& batch) {
  Outputs outputs{.context = pass.context};
  outputs.context.noise = std::make_shared<const std::vector<uint64_t>>(batch.noise);
  outputs.hidden = pass.decoder.forward(outputs.context, batch, pass.options);
  std::vector<uint64_t> noise;
  noise.reserve(batch.scored.size());
  for (const int32_t token : batch.scored) noise.push_back(batch.noise[token]);
  outputs.context.noise = std::make_shared<const std::vector<uint64_t>>(std::move(noise));
  return outputs;
}

Outputs plain_outputs(const train::Pass& pass, const model::Decoder& decoder,
                      const data::Batch& batch) {
  const at::NoGradGuard no_graph;
  return {decoder.forward(pass.context, batch), pass.context};
}

Tensor plain_log_probabilities(const train::Pass& pass, const model::Decoder& decoder,
                               const data::Batch& batch, double temperature) {
  const at::NoGradGuard no_graph;
  const auto [hidden, context] = plain_outputs(pass, decoder, batch);
  return ops::log_probabilities(context, hidden, decoder.head(), batch.targets, temperature);
}

void sum_over_portions(const train::Pass& pass, std::initializer_list<double*> figures) {
  std::vector<double> values;
  for (const double* figure : figures) values.push_back(*figure);
  pass.mesh->sum_over_portions(values);
  for (size_t i = 0; double* figure : figures) *figure = values[i++];
}

std::vector<RowSpan> row_spans(const data::Batch& batch) {
  std::vector<RowSpan> spans;
  for (int64_t i = 0; i < std::ssize(batch.rows); ++i) {
    if (spans.empty() || spans.back().row != batch.rows[i]) spans.push_back({batch.rows[i], i, 0});
    ++spans.back().count;
  }
  return spans;
}

}  // namespace hone::tasks
