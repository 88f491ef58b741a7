#include "hone/tasks/dpo.h"

#include <numeric>

#include "hone/data/batching.h"
#include "hone/data/digest.h"
#include "hone/data/preferences.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/losses.h"
#include "hone/tasks/measure.h"
#include "hone/tasks/preference_losses.h"
#include "hone/train/callback.h"

namespace hone::tasks {

namespace {

// Tensors are of fp64.
struct Pairs {
  Tensor reference;  // [pairs, 2], or else this model gives them with each micro-batch:
  const model::Decoder* reference_model = nullptr;
  Tensor tokens;  // [pairs, 2]: those that each answer has.
  Tensor rivals;  // [pairs, 2], under AOT.
  // For ORPO, which also learns every token of the prompt: each chosen side's labels.
  std::vector<std::vector<int32_t>> labels;
  double chosen_tokens = 0;  // Those over which the cross-entropy is a mean.
};

train::Loss loss_of_pairs(const config::Dpo& keys, const Pairs& pairs,
                          const train::ModelRunner& runner, const ops::Batch& batch) {
  const bool is_orpo = keys.loss == "orpo";
  const int64_t count = pairs.tokens.size(0);
  const auto by_side = [&](const Tensor& values) {
    return batch.sum_by_example(values, 2 * count).view({count, 2}).unbind(1);
  };
  const Tensors reference =
      pairs.reference.defined()
          ? pairs.reference.unbind(1)
          : by_side(runner.infer_log_probabilities(*pairs.reference_model, batch));
  const auto [hidden, context] = runner.forward(batch);
  const Tensor all =
      ops::log_probabilities(context, hidden, runner.decoder().head, batch.targets).to(at::kDouble);
  const auto is_answer = [&](int32_t row, int64_t prediction) {
    return row % 2 == 1 || pairs.labels[row / 2][prediction + 1] != data::kUnscored ? 1.0 : 0.0;
  };
  const Tensors sums = by_side(is_orpo ? all.mul(batch.upload_by_prediction(is_answer)) : all);
  const auto side = [&](int which) {
    return Answer{sums[which], reference[which], pairs.tokens.select(1, which),
                  pairs.rivals.defined() ? pairs.rivals.select(1, which) : Tensor()};
  };
  const Answer chosen = side(0);
  const Answer rejected = side(1);
  const Tensor is_absent = by_side(all.new_ones(all.sizes()))[0].eq(0);  // From this micro-batch.
  const auto total = [&](const Tensor& by_pair) {
    return by_pair.to(at::kDouble).masked_fill(is_absent, 0).sum();
  };
  const auto reward = [&](const Answer& answer) {
    return (keys.needs_reference() ? answer.gain() : answer.mean()).detach().mul(keys.beta);
  };
  Tensor loss = total(preference_loss(keys, chosen, rejected));
  if (const double weight = is_orpo ? 1 : keys.sft_weight; weight > 0)
    loss = loss.sub(by_side(all)[0].sum(), weight * count / pairs.chosen_tokens);
  return {loss.div(count),
          {{"loss", loss},
           {"right", total(reward(chosen).gt(reward(rejected)))},
           {"chosen", total(reward(chosen))},
           {"rejected", total(reward(rejected))}},
          pairs.reference.defined() ? Tensors{pairs.reference} : Tensors()};
}

std::vector<data::Batch> batch_pairs(std::span<const data::Group> groups, int64_t max_tokens,
                                     Random noise, data::Portion portion = {}) {
  return data::make_shared_batches(groups, room_for_pairs(groups, max_tokens), noise, portion);
}

// [pairs, 2]
Tensor find_rivals(const config::Dpo& keys, const train::ModelRunner& runner,
                   const model::Decoder& reference, std::span<const data::Group> groups) {
  const auto both = [&](const train::ModelRunner& own, const ops::Batch& batch) {
    return Tensors{own.infer_log_probabilities(own.decoder(), batch),
                   own.infer_log_probabilities(reference, batch)};
  };
  std::array<std::vector<double>, 2> sums;
  for (const auto& figures :
       measure(runner, groups, room_for_pairs(groups, runner.micro_batch_tokens), both)) {
    for (size_t i = 0; i < sums.size(); ++i)
      sums[i].push_back(std::accumulate(figures[i].begin(), figures[i].end(), 0.0));
  }
  return runner.upload(rivals_of(keys, sums[0], sums[1])).view({-1, 2});
}

}  // namespace

// Each pair goes alone, so that its sums are the same whichever step first needs them.
Tensor Dpo::reference_sums(const train::ModelRunner& runner, std::span<const data::Example> pairs,
                           std::span<const std::string> keys,
                           std::span<const data::Batch> batches) {
  std::vector<double> known(2 * pairs.size());
  std::vector<int32_t> unknown;
  for (const data::Batch& batch : batches) {
    for (const data::RowSpan& span : batch.row_spans()) {
      if (const auto found = known_.find(keys[span.row / 2]); found != known_.end()) {
        known[span.row] = found->second.at(span.row % 2);
      } else if (span.row % 2 == 0) {
        unknown.push_back(span.row / 2);
      }
    }
  }
  Tensor all = runner.upload(known).view({-1, 2});
  for (const int32_t pair : unknown) {
    const auto [chosen, rejected] = data::sides_of(pairs[pair]);
    const ops::Batch alone(
        runner.backend(),
        batch_pairs(std::array{data::Group{chosen, rejected}}, 1, Random(0)).at(0));
    const Tensor sums = alone.sum_by_example(
        runner.infer_log_probabilities(reference_.of(runner.decoder()), alone), 2);
    all = all.index_copy(0, runner.backend().upload(ops::index_tensor({&pair, 1})),
                         sums.unsqueeze(0));
  }
  return all;
}

train::Step Dpo::step_on(const train::ModelRunner& runner, std::span<const data::Example> pairs,
                         Random noise) {
  const config::Dpo& keys = config().dpo.value();
  Pairs terms;
  std::vector<data::Group> groups;
  std::vector<double> tokens;
  std::vector<std::string> hashes;
  for (const data::Example& pair : pairs) {
    const auto [chosen, rejected] = data::sides_of(pair);
    groups.push_back({keys.loss == "orpo" ? data::fully_scored(chosen.tokens) : chosen, rejected});
    tokens.insert(tokens.end(), {1.0 * chosen.scored_count(), 1.0 * rejected.scored_count()});
    terms.labels.push_back(chosen.labels);
    terms.chosen_tokens += groups.back()[0].scored_count();
    hashes.push_back(
        data::Digest().add(data::bytes_of(pair.tokens), data::bytes_of(pair.labels)).hex());
  }
  train::Step step{batch_pairs(groups, runner.micro_batch_tokens, noise, runner.mesh.portion())};
  terms.tokens = runner.upload(tokens).view({-1, 2});
  if (keys.sorts_pairs())
    terms.rivals = find_rivals(keys, runner, reference_.of(runner.decoder()), groups);
  const bool remembers = keys.needs_reference() && !runner.backend().needs_large_batches();
  if (remembers) {
    terms.reference = reference_sums(runner, pairs, hashes, step.batches);
  } else if (keys.needs_reference()) {
    terms.reference_model = &reference_.of(runner.decoder());
  } else {
    terms.reference = terms.tokens.new_zeros(terms.tokens.sizes());
  }
  step.loss = std::bind_front(loss_of_pairs, std::cref(keys), std::move(terms));
  step.report = [this, hashes, remembers](const train::StepResults& results) {
    if (!remembers) return results.sums;
    for (const auto& [batch, kept] : results.micro_batches) {
      for (const data::RowSpan& span : batch.row_spans())
        known_[hashes[span.row / 2]].at(span.row % 2) = kept[0][span.row];
    }
    return results.sums;
  };
  return step;
}

Means Dpo::means_of(const train::Metrics& sums, double rows) const {
  const auto sum = [&](const char* name) { return sums.find(name).value_or(0); };
  Means means;
  means.count("loss", sum("loss"), rows);
  means.count("accuracy", sum("right"), rows);
  means.count("margin", sum("chosen") - sum("rejected"), rows);
  means.count("chosen", sum("chosen"), rows);
  means.count("rejected", sum("rejected"), rows);
  return means;
}

std::unique_ptr<train::Callback> Dpo::make_callback() {
  return config().dpo->needs_reference() ? reference_.make_keeper() : nullptr;
}

}  // namespace hone::tasks
