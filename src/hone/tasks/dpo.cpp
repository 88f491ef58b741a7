#include "hone/tasks/dpo.h"

#include <ATen/ops/log_sigmoid.h>

#include "hone/data/batching.h"
#include "hone/data/digest.h"
#include "hone/data/preferences.h"
#include "hone/model/cost.h"
#include "hone/ops/cross_entropy.h"
#include "hone/ops/views.h"
#include "hone/tasks/scoring.h"
#include "hone/train/callback.h"

namespace hone::tasks {

namespace {

constexpr int64_t kPairsAtOnce = 256;

// One answer's log-probability, summed over its tokens.
struct Answer {
  Tensor sum;
  double reference = 0;
  int64_t tokens = 0;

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

// Only the sides of one pair share tokens, so a pair is never cut.
std::vector<data::Batch> batch_pairs(std::span<const data::Group> groups, int64_t max_tokens,
                                     Random noise, data::Portion portion = {}) {
  for (const data::Group& pair : groups)
    max_tokens = std::max(max_tokens, pair[0].size() + pair[1].size());
  return data::make_shared_batches(groups, max_tokens, noise, portion);
}

class KeepsReference final : public train::Callback {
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
  double flops = 0;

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
std::array<double, 2> Dpo::reference_sums(const train::Pass& pass, const data::Example& pair) {
  if (!config().dpo->needs_reference()) return {};
  const std::string key =
      data::Digest().add(data::bytes_of(pair.tokens), data::bytes_of(pair.labels)).hex();
  if (const auto found = known_.find(key); found != known_.end()) return found->second;
  const auto [chosen, rejected] = data::sides_of(pair);
  const data::Batch batch =
      batch_pairs(std::array{data::Group{chosen, rejected}}, 1, Random(0)).at(0);
  const Tensor all =
      plain_log_probabilities(pass, reference_.of(pass.decoder), batch).to(at::kCPU, at::kDouble);
  const std::vector<RowSpan> spans = row_spans(batch);
  return known_[key] = {spans[0].of(all).sum().item<double>(),
                        spans[1].of(all).sum().item<double>()};
}

Dpo::Tally Dpo::score(const train::Pass& pass, std::span<const data::Example> pairs, Random noise,
                      const train::Backward& backward) {
  const config::Dpo& keys = config().dpo.value();
  const bool is_orpo = keys.loss == "orpo";
  std::vector<data::Group> groups;
  std::vector<Tensor> chosen_places;  // Among the chosen side's predictions.
  double chosen_tokens = 0;
  for (const data::Example& pair : pairs) {
    const auto [chosen, rejected] = data::sides_of(pair);
    // ORPO also learns every token of the prompt and the chosen answer.
    groups.push_back({is_orpo ? data::fully_scored(chosen.tokens) : chosen, rejected});
    chosen_places.push_back(
        ops::index_tensor(std::span(chosen.labels).subspan(1)).ne(data::kUnscored));
    chosen_tokens += chosen.size() - 1;
  }

  Tally tally{.pairs = static_cast<double>(pairs.size())};
  const model::Flops flops(pass.decoder);
  for (const data::Batch& batch :
       batch_pairs(groups, pass.micro_batch_tokens, noise, pass.mesh->portion())) {
    const std::vector<RowSpan> spans = row_spans(batch);
    std::vector<std::array<double, 2>> references;
    for (size_t i = 0; i < spans.size(); i += 2)
      references.push_back(reference_sums(pass, pairs[spans[i].row / 2]));
    const auto [hidden, context] =
        backward ? training_outputs(pass, batch) : plain_outputs(pass, pass.decoder, batch);
    const Tensor all = ops::log_probabilities(context, hidden, pass.decoder.head(), batch.targets)
                           .to(at::kCPU, at::kDouble);

    Tensor loss = all.new_zeros({});
    for (size_t i = 0; i < spans.size(); i += 2) {
      const Tensor whole = spans[i].of(all);
      const Tensor own = is_orpo ? whole.masked_select(chosen_places[spans[i].row / 2]) : whole;
      const Answer chosen{own.sum(), references[i / 2][0], own.numel()};
      const Answer rejected{spans[i + 1].of(all).sum(), references[i / 2][1], spans[i + 1].count};
      loss = loss.add(preference_loss(keys, chosen, rejected));
      if (is_orpo) loss = loss.sub(whole.sum(), tally.pairs / chosen_tokens);

      const auto reward = [&](const Answer& answer) {
        return keys.beta * (is_orpo ? answer.mean() : answer.gain()).item<double>();
      };
      tally.add({.right = reward(chosen) > reward(rejected) ? 1.0 : 0.0,
                 .chosen = reward(chosen),
                 .rejected = reward(rejected)});
    }
    if (backward) backward(loss.div(tally.pairs));
    tally.loss += loss.item<double>();
    tally.flops += flops.of(batch);
  }
  sum_over_portions(pass,
                    {&tally.loss, &tally.right, &tally.chosen, &tally.rejected, &tally.flops});
  return tally;
}

train::StepResult Dpo::run_step(int64_t step, const train::Pass& pass,
                                const train::Backward& backward) {
  const std::vector<data::Example> pairs = examples(step);
  const Tally tally = score(pass, pairs, dropout_noise(step), backward);
  train::StepResult result{tally.metrics(), tally.flops};
  int64_t tokens = 0;
  for (const data::Example& pair : pairs) tokens += pair.size();
  result.metrics.set("tokens", tokens);
  return result;
}

train::Evaluation Dpo::evaluate(const train::Pass& pass) {
  const at::NoGradGuard no_graph;
  return evaluate_sets([&](const data::Dataset& dataset) {
    Tally tally;
    for_each_part(dataset, kPairsAtOnce, [&](int64_t /*first*/, const auto& part) {
      tally.add(score(pass, part, Random(0), {}));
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
