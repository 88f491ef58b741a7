#include "hone/tasks/kto.h"

#include <numeric>

#include "hone/ops/losses.h"
#include "hone/tasks/measure.h"

namespace hone::tasks {
namespace {

int64_t start_of_answer(const data::Example& row) {
  return std::ranges::find_if(row.labels, [](int32_t it) { return it != data::kUnscored; }) -
         row.labels.begin();
}

data::Example mismatched(const data::Example& asking, const data::Example& answering,
                         int64_t longest) {
  data::Example example;
  for (const auto part : {&data::Example::tokens, &data::Example::labels}) {
    std::vector<int32_t>& own = example.*part;
    own.assign((asking.*part).begin(), (asking.*part).begin() + start_of_answer(asking));
    own.insert(own.end(), (answering.*part).begin() + start_of_answer(answering),
               (answering.*part).end());
    own.resize(std::min(std::ssize(own), longest));
  }
  return example;
}

}  // namespace

// As in TRL, each prompt gets the answer of the row before it.
double Kto::estimate_kl(const train::ModelRunner& runner, std::span<const data::Example> rows) {
  const int64_t longest =
      config().data.max_length.value_or(runner.decoder().architecture().max_positions);
  std::vector<data::Group> others;
  others.reserve(rows.size());
  for (size_t i = 0; i < rows.size(); ++i)
    others.push_back({mismatched(rows[i], rows[(i + rows.size() - 1) % rows.size()], longest)});
  const model::Decoder& reference = reference_.of(runner.decoder());
  const auto gains = [&](const train::ModelRunner& own, const ops::Batch& batch) {
    const Tensor before = own.infer_log_probabilities(reference, batch);
    return Tensors{own.infer_log_probabilities(own.decoder(), batch).sub(before)};
  };
  double sum = 0;
  for (const auto& figures : measure(runner, others, runner.micro_batch_tokens, gains)) {
    if (!figures.empty()) sum = std::accumulate(figures[0].begin(), figures[0].end(), sum);
  }
  return std::max(sum / std::ssize(rows), 0.0);
}

train::Step Kto::step_on(const train::ModelRunner& runner, std::span<const data::Example> rows,
                         Random noise) {
  const config::Kto& keys = config().kto.value();
  std::vector<double> labels;
  for (const data::Example& row : rows) labels.push_back(row.label);
  const double kl = keys.loss == "kto" ? estimate_kl(runner, rows) : 0;
  const auto loss = [&keys, &reference = reference_.of(runner.decoder()),
                     is_good = runner.upload(labels), baseline = runner.upload({&kl, 1})](
                        const train::ModelRunner& own, const ops::Batch& batch) {
    const int64_t count = is_good.size(0);
    const Tensor before = own.infer_log_probabilities(reference, batch);
    const auto [hidden, context] = own.forward(batch);
    const Tensor now = ops::log_probabilities(context, hidden, own.decoder().head, batch.targets);
    const Tensor gain = batch.sum_by_example(now, count).sub(batch.sum_by_example(before, count));
    const Tensor is_here = batch.sum_by_example(now.new_ones(now.sizes()), count).gt(0);
    const Tensor good = is_good.mul(is_here);
    const Tensor bad = is_good.neg().add(1).mul(is_here);
    const Tensor lead = gain.sub(baseline).mul(keys.beta);
    const Tensor sum = lead.neg()
                           .sigmoid()
                           .mul(good)
                           .sum()
                           .mul(keys.desirable_weight)
                           .add(lead.sigmoid().mul(bad).sum(), keys.undesirable_weight);
    const Tensor reward = gain.detach().mul(keys.beta);
    return train::Loss{sum.div(count),
                       {{"loss", sum},
                        {"kl", baseline.mul(is_here).sum()},
                        {"good", good.sum()},
                        {"chosen", reward.mul(good).sum()},
                        {"rejected", reward.mul(bad).sum()}}};
  };
  return {data::make_batches(rows, runner.micro_batch_tokens, noise, runner.mesh.portion()), loss};
}

Means Kto::means_of(const train::Metrics& sums, double rows) const {
  const auto sum = [&](const char* name) { return sums.find(name).value_or(0); };
  Means means;
  means.count("loss", sum("loss"), rows);
  means.count("kl", sum("kl"), rows);
  means.count("chosen", sum("chosen"), sum("good"));
  means.count("rejected", sum("rejected"), rows - sum("good"));
  return means;
}

}  // namespace hone::tasks
