#include "hone/tasks/reward_model.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/log_sigmoid.h>

#include "hone/data/preferences.h"
#include "hone/tasks/score_head.h"

namespace hone::tasks {
namespace {

Tensor scores_in(const train::ModelRunner& runner, const ops::Batch& batch) {
  return scores_of(runner.forward(batch).hidden, runner.decoder().head.projection.weight.values);
}

Means means_over_rows(const train::Metrics& sums, double rows,
                      std::initializer_list<const char*> names) {
  Means means;
  for (const char* name : names) means.count(name, sums.find(name).value_or(0), rows);
  return means;
}

}  // namespace

train::Step RewardModel::step_on(const train::ModelRunner& runner,
                                 std::span<const data::Example> rows, Random noise) {
  const model::Architecture& architecture = runner.decoder().architecture();
  std::vector<data::Group> pairs;
  std::vector<double> wanted_leads;
  for (const data::Example& row : rows) {
    wanted_leads.push_back(row.margin);
    auto [chosen, rejected] = data::sides_of(row);
    pairs.push_back({pooled(std::move(chosen.tokens), architecture),
                     pooled(std::move(rejected.tokens), architecture)});
  }
  const auto loss = [count = std::ssize(rows), center = config().reward->center,
                     wanted = runner.upload(wanted_leads)](const train::ModelRunner& own,
                                                           const ops::Batch& batch) {
    const auto by_side = [&](const Tensor& values) {
      return batch.sum_by_example(values, 2 * count).view({count, 2}).unbind(1);
    };
    const Tensor scores = scores_in(own, batch).squeeze(1);
    const Tensors sides = by_side(scores);
    const Tensor is_here = by_side(scores.new_ones(scores.sizes()))[0];
    const auto total = [&](const Tensor& values) { return is_here.mul(values).sum(); };
    const Tensor margin = sides[0].sub(sides[1]);
    const Tensor sum =
        total(sides[0].add(sides[1]).square().mul(center).sub(at::log_sigmoid(margin.sub(wanted))));
    return train::Loss{sum.div(count),
                       {{"loss", sum},
                        {"accuracy", total(margin.gt(0))},
                        {"margin", total(margin)},
                        {"chosen", total(sides[0])},
                        {"rejected", total(sides[1])}}};
  };
  return {data::make_shared_batches(pairs, room_for_pairs(pairs, runner.micro_batch_tokens), noise,
                                    runner.mesh.portion()),
          loss};
}

Means RewardModel::means_of(const train::Metrics& sums, double rows) const {
  return means_over_rows(sums, rows, {"loss", "accuracy", "margin", "chosen", "rejected"});
}

train::Step Classifier::step_on(const train::ModelRunner& runner,
                                std::span<const data::Example> rows, Random noise) {
  std::vector<data::Example> texts;
  for (const data::Example& row : rows)
    texts.push_back(pooled(row.tokens, runner.decoder().architecture(), row.label));
  const auto loss = [count = std::ssize(rows)](const train::ModelRunner& own,
                                               const ops::Batch& batch) {
    const Tensor shares = log_shares(scores_in(own, batch));  // [predictions, labels]
    const Tensor is_target =
        at::arange(shares.size(1), batch.targets.options()).eq(batch.targets.unsqueeze(1));
    const Tensor sum = batch.sum_by_example(shares.mul(is_target).sum(1), count).sum().neg();
    const Tensor is_right = shares.detach().argmax(1).eq(batch.targets);
    return train::Loss{sum.div(count),
                       {{"loss", sum}, {"accuracy", batch.sum_by_example(is_right, count).sum()}}};
  };
  return {data::make_batches(texts, runner.micro_batch_tokens, noise, runner.mesh.portion()), loss};
}

Means Classifier::means_of(const train::Metrics& sums, double rows) const {
  return means_over_rows(sums, rows, {"loss", "accuracy"});
}

}  // namespace hone::tasks
