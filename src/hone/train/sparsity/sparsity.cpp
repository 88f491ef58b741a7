#include "hone/train/sparsity/sparsity.h"

#include <nlohmann/json.hpp>

#include <cmath>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/model/deferred.h"
#include "hone/ops/autograd.h"
#include "hone/train/optim/selection.h"
#include "hone/train/sparsity/mask.h"
#include "hone/train/sparsity/timetable.h"

namespace hone::train {
namespace {

using Algorithm = config::SparsityAlgorithm;

struct SparseWeight {
  model::Parameter parameter;
  Timetable timetable;
  const parallel::Placement* placement;
  Tensor mask;  // A piece like the parameter's.

  // Which weights are pruned is a matter of the whole matrix.
  Tensor whole(const Tensor& piece) const {
    return placement != nullptr && piece.defined() ? placement->whole(piece) : piece;
  }
  void keep(const Tensor& whole_mask) const {
    if (placement != nullptr) mask.copy_(placement->piece(whole_mask));
  }
};

std::string key_of(const config::Config& config, size_t entry) {
  return config.sparsity.size() == 1 ? "sparsity" : fmt::format("sparsity[{}]", entry);
}

config::Names layer_matrices(const Selection& selection, const std::string& key) {
  config::Names names;
  for (const model::Parameter& parameter : selection.rest()) {
    if (parameter.role == model::Role::kLinear) names.push_back(parameter.name);
  }
  if (names.empty()) {
    throw InputError(
        "{}: every layer's matrix is frozen, under LoRA or taken by an earlier entry; name trained "
        "matrices in {}.parameters",
        key, key);
  }
  return names;
}

// The weights that the config names, as yet without masks.
std::vector<SparseWeight> select_weights(const Run& run, int64_t run_steps) {
  std::vector<model::Parameter> matrices = run.trained;
  std::erase_if(matrices, [&](const model::Parameter& p) {
    return whole_tensor(run.model.decoder, p).shape.size() < 2;
  });
  Selection selection(matrices, "trained matrix");
  std::vector<SparseWeight> weights;
  for (size_t i = 0; i < run.config.sparsity.size(); ++i) {
    const config::Sparsity& entry = run.config.sparsity[i];
    const std::string key = key_of(run.config, i);
    const config::Names patterns =
        entry.parameters.empty() ? layer_matrices(selection, key) : entry.parameters;
    for (const model::Parameter& parameter : selection.take(patterns, key + ".parameters")) {
      weights.push_back({parameter, Timetable(entry, run_steps), run.placement_of(parameter.name)});
    }
  }
  return weights;
}

void check_timetable(const Timetable& timetable, const std::string& key, int64_t last_step) {
  const config::Sparsity& entry = timetable.config();
  if (entry.algorithm == Algorithm::kStatic) return;
  if (entry.start > timetable.stop()) {
    throw InputError("{}.start: it is after step {}, three quarters of the run; set {}.stop", key,
                     timetable.stop(), key);
  }
  const bool never_updates = timetable.latest_update(last_step) == 0;
  if (entry.algorithm == Algorithm::kGmp && (never_updates || timetable.stop() > last_step)) {
    throw InputError(
        "{0}: the run ends after step {1}, before pruning reaches its level; lower {0}.stop, "
        "{0}.start or {0}.every, or train longer",
        key, last_step);
  }
  // The other algorithms have their level from the first step on.
  if (never_updates)
    log::warn("{}: no update of the masks falls within the run; lower `every` or `start`", key);
}

Random random_for(const Run& run, const SparseWeight& weight, int64_t step) {
  return Random(run.config.seed).fork("sparsity").fork(step).fork(weight.parameter.name);
}

void prune_to_level(const Run& run, const SparseWeight& weight, int64_t step,
                    const Tensor& scores) {
  const Tensor mask = weight.whole(weight.mask);
  const int64_t size = mask.numel();
  const int64_t zeros = std::llrint(weight.timetable.level(step) * static_cast<double>(size));
  prune(mask, count_kept(mask) - (size - zeros), weight.whole(scores),
        random_for(run, weight, step));
  weight.keep(mask);
}

void make_first_mask(const Run& run, SparseWeight& weight) {
  const Tensor& value = weight.parameter.value;
  weight.mask = value.new_ones(value.sizes(), at::kBool);
  const bool by_size = weight.timetable.config().init == config::FirstMask::kMagnitude;
  prune_to_level(run, weight, 0, by_size ? value : Tensor());
}

// SET and RigL. A place that is dropped and grown again at once keeps its weight.
void rewire(const Run& run, const SparseWeight& weight, int64_t step) {
  const Tensor& value = weight.parameter.value;
  const Tensor mask = weight.whole(weight.mask);
  const auto count = static_cast<int64_t>(weight.timetable.drop_fraction(step) *
                                          static_cast<double>(count_kept(mask)));
  const bool by_gradient = weight.timetable.config().algorithm == Algorithm::kRigl;
  const Random random = random_for(run, weight, step);
  prune(mask, count, weight.whole(value), random.fork("drop"));
  grow(mask, count, by_gradient ? weight.whole(ops::gradient_of(value)) : Tensor(),
       random.fork("grow"));
  weight.keep(mask);
}

void mask_weight_and_state(const Run& run, const SparseWeight& weight) {
  apply_mask(weight.mask, weight.parameter.value);
  for (const auto& [slot, state] : run.optimizer.state_of(weight.parameter.name)) {
    // Adafactor's rows and columns belong to no one weight.
    if (state.sizes() == weight.mask.sizes()) apply_mask(weight.mask, state);
  }
}

class Sparsity final : public Callback {
 public:
  void check(const Run& run) override {
    select_weights(run, run.last_step);
    for (size_t i = 0; i < run.config.sparsity.size(); ++i) {
      check_timetable({run.config.sparsity[i], run.last_step}, key_of(run.config, i),
                      run.last_step);
    }
  }

  void load(const CallbackState& state) override {
    loaded_masks_ = state.tensors;
    run_steps_ = state.values.at("run_steps");
    updated_through_ = state.values.at("updated_through");
  }

  void on_start(Run& run) override {
    const bool resumed = run_steps_ > 0;
    require(resumed || run.step == 0, "the checkpoint of step {} holds no masks", run.step);
    if (!resumed) run_steps_ = run.last_step;
    weights_ = select_weights(run, run_steps_);
    for (SparseWeight& weight : weights_) {
      resumed ? restore_mask(weight) : make_first_mask(run, weight);
      mask_weight_and_state(run, weight);
    }
    loaded_masks_.clear();
    measure(run);
  }

  // Masks change here, while the gradients of pruned weights are still known. An update whose
  // step overflowed in fp16 is made up at the next step that does not.
  void after_backward(Run& run, Metrics& /*metrics*/) override {
    bool changed = false;
    for (const SparseWeight& weight : weights_) {
      if (const int64_t due = weight.timetable.latest_update(run.step); due > updated_through_) {
        if (weight.timetable.config().algorithm == Algorithm::kGmp) {
          prune_to_level(run, weight, due, weight.parameter.value);
        } else {
          rewire(run, weight, due);
        }
        mask_weight_and_state(run, weight);
        changed = true;
      }
      apply_mask(weight.mask, ops::gradient_of(weight.parameter.value));
    }
    updated_through_ = run.step;
    if (changed) measure(run);
  }

  // A gradient of zero is not enough: Muon's update is dense.
  void after_update(Run& run, Metrics& metrics) override {
    for (const SparseWeight& weight : weights_) mask_weight_and_state(run, weight);
    metrics.set("sparsity", pruned_share_);
  }

  CallbackState save() override {
    CallbackState state;
    state.values["run_steps"] = run_steps_;
    state.values["updated_through"] = updated_through_;
    for (const SparseWeight& weight : weights_) state.tensors[weight.parameter.name] = weight.mask;
    return state;
  }

 private:
  void restore_mask(SparseWeight& weight) const {
    const auto& [name, value, role] = weight.parameter;
    const auto saved = loaded_masks_.find(name);
    require(saved != loaded_masks_.end() && saved->second.sizes() == value.sizes(),
            "the checkpoint holds no mask that fits {}", name);
    weight.mask = value.new_empty(value.sizes(), at::kBool).copy_(saved->second);
  }

  void measure(const Run& run) {
    std::array<double, 2> counts{};
    auto& [size, kept] = counts;
    for (const SparseWeight& weight : weights_) {
      if (weight.placement != nullptr && !weight.placement->is_first_copy()) continue;
      size += weight.mask.numel();
      kept += count_kept(weight.mask);
    }
    run.mesh.sum(counts);
    pruned_share_ = (size - kept) / size;
  }

  std::vector<SparseWeight> weights_;
  NamedTensors loaded_masks_;
  int64_t run_steps_ = 0;  // As the run began, so that making it longer moves no `stop`.
  int64_t updated_through_ = 0;
  double pruned_share_ = 0;
};

}  // namespace

std::unique_ptr<Callback> make_sparsity(const config::Config& config) {
  return config.sparsity.empty() ? nullptr : std::make_unique<Sparsity>();
}

}  // namespace hone::train
