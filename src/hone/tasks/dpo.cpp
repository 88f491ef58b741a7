#include "hone/tasks/dpo.h"

#include <ATen/ops/log_sigmoid.h>

#include "hone/data/batching.h"
#include "hone/data/digest.h"
#include "hone/data/preferences.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/losses.h"
#include "hone/train/callback.h"

namespace hone::tasks {

namespace {

constexpr int64_t kPairsAtOnce = 256;

// One side of every pair. Each tensor is [pairs] of fp64.
struct Answer {
  Tensor sum;  // Of its tokens' log-probabilities.
  Tensor reference;
  Tensor tokens;

  Tensor gain() const { return sum.sub(reference); }
  Tensor mean() const { return sum.div(tokens); }
  Tensor log_odds() const { return mean().sub(mean().clamp_max(-1e-12).expm1().neg().log()); }
};

Tensor preference_loss(const config::Dpo& keys, const Answer& chosen, const Answer& rejected) {
  if (keys.loss == "orpo")
    return at::log_sigmoid(chosen.log_odds().sub(rejected.log_odds())).mul(-keys.beta);
  if (keys.loss == "ipo") {
    const Tensor lead = chosen.gain().div(chosen.tokens).sub(rejected.gain().div(rejected.tokens));
    return lead.sub(1 / (2 * keys.beta)).square();
  }
  const Tensor margin = chosen.gain().sub(rejected.gain()).mul(keys.beta);
  const double doubt = keys.label_smoothing;
  const Tensor as_labelled = at::log_sigmoid(margin).mul(doubt - 1);
  const Tensor flipped = at::log_sigmoid(margin.neg()).mul(-doubt);
  // The robust form takes off what flipped labels add, where the plain one hedges for them.
  return keys.loss == "robust" ? as_labelled.sub(flipped).div(1 - 2 * doubt)
                               : as_labelled.add(flipped);
}

// Tensors are of fp64.
struct Pairs {
  Tensor reference;  // [pairs, 2], or else this model gives them with each micro-batch:
  const model::Decoder* reference_model = nullptr;
  Tensor tokens;  // [pairs, 2]: those that each answer has.
  // For ORPO, which also learns every token of the prompt and the chosen answer: each chosen side's
  // labels, and all their number.
  std::vector<std::vector<int32_t>> labels;
  double chosen_tokens = 0;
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
    return Answer{sums[which], reference[which], pairs.tokens.select(1, which)};
  };
  const Answer chosen = side(0);
  const Answer rejected = side(1);
  const Tensor is_absent = by_side(all.new_ones(all.sizes()))[0].eq(0);  // From this micro-batch.
  const auto total = [&](const Tensor& by_pair) {
    return by_pair.to(at::kDouble).masked_fill(is_absent, 0).sum();
  };
  const auto reward = [&](const Answer& answer) {
    return (is_orpo ? answer.mean() : answer.gain()).detach().mul(keys.beta);
  };
  Tensor loss = total(preference_loss(keys, chosen, rejected));
  if (is_orpo) loss = loss.sub(by_side(all)[0].sum(), count / pairs.chosen_tokens);
  return {loss.div(count),
          {{"loss", loss},
           {"right", total(reward(chosen).gt(reward(rejected)))},
           {"chosen", total(reward(chosen))},
           {"rejected", total(reward(rejected))}},
          pairs.reference.defined() ? Tensors{pairs.reference} : Tensors()};
}

// Only the sides of one pair share tokens, so a pair is never cut.
std::vector<data::Batch> batch_pairs(std::span<const data::Group> groups, int64_t max_tokens,
                                     Random noise, data::Portion portion = {}) {
  for (const data::Group& pair : groups)
    max_tokens = std::max(max_tokens, pair[0].size() + pair[1].size());
  return data::make_shared_batches(groups, max_tokens, noise, portion);
}

class KeepsReference final : public train::Observer {
 public:
  explicit KeepsReference(Reference& reference) : reference_(reference) {}

  void load(const train::CallbackState& state) override { reference_.load(state.values); }
  void on_start(train::Run& run) override { reference_.of(run.model.decoder); }

  train::CallbackState save() override {
    train::CallbackState state;
    reference_.save(state.values);
    return state;
  }

 private:
  Reference& reference_;
};

}  // namespace

struct Dpo::Tally {
  double pairs = 0;
  double loss = 0;
  double right = 0;
  double chosen = 0;
  double rejected = 0;

  static Tally of(const train::Metrics& sums, int64_t count) {
    const auto sum = [&](const char* name) { return sums.find(name).value_or(0); };
    return {static_cast<double>(count), sum("loss"), sum("right"), sum("chosen"), sum("rejected")};
  }

  void add(const Tally& other) {
    pairs += other.pairs;
    loss += other.loss;
    right += other.right;
    chosen += other.chosen;
    rejected += other.rejected;
  }

  train::Metrics metrics() const {
    train::Metrics figures;
    figures.set("loss", loss / pairs);
    figures.set("accuracy", right / pairs);
    figures.set("margin", (chosen - rejected) / pairs);
    figures.set("chosen", chosen / pairs);
    figures.set("rejected", rejected / pairs);
    return figures;
  }
};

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

train::Step Dpo::compare(const train::ModelRunner& runner, std::span<const data::Example> pairs,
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
    terms.chosen_tokens += chosen.size() - 1;
    hashes.push_back(
        data::Digest().add(data::bytes_of(pair.tokens), data::bytes_of(pair.labels)).hex());
  }
  train::Step step{batch_pairs(groups, runner.micro_batch_tokens, noise, runner.mesh.portion())};
  terms.tokens = runner.upload(tokens).view({-1, 2});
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

train::Step Dpo::make_step(int64_t step, const train::ModelRunner& runner) {
  const std::vector<data::Example> pairs = examples(step);
  int64_t tokens = 0;
  for (const data::Example& pair : pairs) tokens += pair.size();
  train::Step work = compare(runner, pairs, dropout_noise(step));
  work.report = [sums_of = work.report, count = std::ssize(pairs),
                 tokens](const train::StepResults& results) {
    train::Metrics metrics = Tally::of(sums_of(results), count).metrics();
    metrics.set("tokens", tokens);
    return metrics;
  };
  return work;
}

train::Evaluation Dpo::evaluate(const train::ModelRunner& runner) {
  return evaluate_sets([&](const data::Dataset& dataset) {
    Tally tally;
    for_each_part(dataset, kPairsAtOnce, [&](int64_t /*first*/, const auto& part) {
      tally.add(Tally::of(train::evaluate_step(runner, compare(runner, part, Random(0))),
                          std::ssize(part)));
    });
    return tally;
  });
}

train::Evaluation Dpo::blank_evaluation() const {
  return evaluate_sets([](const data::Dataset& /*dataset*/) { return Tally{.pairs = 1}; });
}

std::unique_ptr<train::Callback> Dpo::make_callback() {
  return config().dpo->needs_reference() ? std::make_unique<KeepsReference>(reference_) : nullptr;
}

}  // namespace hone::tasks
