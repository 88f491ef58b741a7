#include "hone/train/step.h"

#include <algorithm>

#include "hone/base/profile.h"
#include "hone/base/signals.h"
#include "hone/data/lanes.h"
#include "hone/model/cost.h"
#include "hone/model/packing.h"

namespace hone::train {
namespace {

// Trained weights, coded once for all of a step's micro-batches in int8. In bf16 that would cost
// memory and gain nothing: each product packs its panels while it waits for them from memory.
class PackedForStep {
 public:
  explicit PackedForStep(const ModelRunner& runner) {
    if (runner.to_pack == nullptr) return;
    const profile::Zone zone("packing");
    weights_ = model::pack_weights(*runner.to_pack, runner.context, runner.is_training,
                                   [](const ops::Weight& it) { return it.values.requires_grad(); });
  }
  PackedForStep(const PackedForStep&) = delete;
  PackedForStep& operator=(const PackedForStep&) = delete;
  ~PackedForStep() {
    for (ops::Weight* weight : weights_) weight->packed.reset();
  }

 private:
  std::vector<ops::Weight*> weights_;
};

}  // namespace

void abandon_step_if_stopped(const parallel::Mesh& mesh) {
  const std::vector<Json> stops = mesh.lockstep().all_gather_object(StopSignals::received());
  if (std::ranges::count(stops, Json(true)) > 0) throw StepAbandoned();
}

ReadyStep::ReadyStep(const ModelRunner& runner, Step step)
    : loss(std::move(step.loss)), report(std::move(step.report)) {
  const model::Flops cost(runner.decoder());
  const ops::Backend& backend = runner.backend();
  for (const data::Batch& batch : step.batches) flops += cost.of(batch);
  if (runner.lane_tokens > 0)
    step.batches = data::pack_lanes(step.batches, backend.lanes(), runner.lane_tokens);
  batches.reserve(step.batches.size());
  for (data::Batch& batch : step.batches) batches.emplace_back(backend, std::move(batch));
}

TakenStep::TakenStep(ModelRunner runner, ReadyStep step, ops::Readback& readback)
    : mesh_(runner.mesh), report_(std::move(step.report)), readback_(readback), flops_(step.flops) {
  const at::AutoGradMode with_graph(runner.is_training);
  const ops::Backend& backend = runner.backend();
  const PackedForStep packed(runner);
  if (runner.balance_weight > 0) balance_experts(runner, step.batches);

  for (ops::Batch& batch : step.batches) {
    backend.flush();  // So that every micro-batch is the same program.
    const Loss loss = step.loss(runner, batch);
    if (runner.is_training) {
      abandon_step_if_stopped(mesh_);
      loss.total.backward(loss.total.new_full({}, runner.context.loss_scale));
    }
    Pending& pending = pending_.emplace_back(std::move(batch.host));
    for (const auto& [name, sum] : loss.sums) pending.sums.emplace_back(name, readback.add(sum));
    for (const Tensor& kept : loss.kept) pending.kept.push_back(readback.add(kept));
  }
  backend.flush();
}

// The balance loss depends on each expert's share of the whole step's tokens. So that neither
// micro-batches nor the mesh change it, a pass without gradients counts them first.
void TakenStep::balance_experts(ModelRunner& runner, std::span<const ops::Batch> batches) {
  const at::NoGradGuard no_graph;
  const model::Architecture& architecture = runner.decoder().architecture();
  ModelRunner counting = runner;
  counting.options.router_stats =
      std::make_shared<model::RouterStats>(architecture, runner.backend().device());
  for (const ops::Batch& batch : batches) {
    abandon_step_if_stopped(mesh_);
    runner.backend().flush();
    counting.forward(batch);
  }
  runner.backend().flush();
  const Tensor sums = counting.options.router_stats->sums();
  mesh_.sum_over_portions(sums);
  const int64_t chosen = architecture.experts_per_token;
  runner.options.balance_gradient =
      model::balance_gradient(sums, chosen).mul(runner.balance_weight).to(at::kFloat);
  balance_loss_ = readback_.add(model::balance_loss(sums, chosen).mul(runner.balance_weight));
}

Metrics TakenStep::report() {
  StepResults results;
  Metrics own;
  for (auto& [batch, sums, kept] : pending_) {
    for (const auto& [name, ticket] : sums) own.add(name, readback_[ticket][0]);
    auto& values = results.micro_batches.emplace_back(std::move(batch)).kept;
    for (const auto ticket : kept)
      values.emplace_back(readback_[ticket].begin(), readback_[ticket].end());
  }
  // A rank without rows does not even know the figures' names.
  const Json sent = {{"sums", own.entries()}, {"flops", std::exchange(flops_, 0)}};
  for (const Json& portion : mesh_.by_portion(sent)) {
    for (const Json& entry : portion["sums"]) results.sums.add(entry[0], entry[1]);
    flops_ += portion["flops"].get<double>();
  }
  Metrics metrics = report_ ? report_(results) : results.sums;
  if (balance_loss_) metrics.add("loss", readback_[*balance_loss_][0]);
  return metrics;
}

Metrics evaluate_step(const ModelRunner& runner, Step step) {
  ops::Readback readback(runner.backend());
  return TakenStep(runner.for_evaluation(), {runner, std::move(step)}, readback).report();
}

}  // namespace hone::train
