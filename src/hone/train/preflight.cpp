#include "hone/train/preflight.h"

#include <algorithm>
#include <cmath>

#include "hone/base/log.h"
#include "hone/config/defaults.h"
#include "hone/data/splits.h"
#include "hone/data/stream/stream.h"
#include "hone/formats/initial.h"
#include "hone/model/sharding.h"
#include "hone/plan/fit.h"
#include "hone/train/compile.h"
#include "hone/train/idle_keys.h"
#include "hone/train/inputs.h"
#include "hone/train/resume.h"

namespace hone::train {
namespace {

// Returns it with its sources pinned.
config::Config settle(config::Config& config, RunStore& store) {
  Resume* resume = store.resume();
  if (resume != nullptr) config = with_saved_defaults(config, *resume);
  // A run that began with such a key may go on with it.
  if (const auto idle = find_idle_key(config);
      idle && (resume == nullptr || find_idle_key(resume->progress.config) != idle)) {
    throw InputError("{}", *idle);
  }
  if (resume == nullptr) return config;
  refuse_changes(config, resume->progress, store.is_finished());
  config::Config pinned = pin_sources(config, resume->progress);
  const bool was_streamed = data::was_streamed(resume->progress.data_fingerprint);
  if (pinned.data.stream.value_or(was_streamed) != was_streamed) {
    throw InputError(
        "data.stream: the run in {} began with {}, which gives another order; remove the key or "
        "choose another output_dir",
        config.output_dir, was_streamed);
  }
  pinned.data.stream = was_streamed;
  return pinned;
}

std::optional<text::Tokenizer> tokenizer_of_run(const config::Config& config,
                                                const Resume* resume) {
  if (resume == nullptr) return data::load_tokenizer(config);
  // A resume does not depend on the source, which may have moved on or be out of reach.
  const hub::RunLayout saved{resume->folder.parent_path().parent_path()};
  if (!fs::exists(saved.tokenizer())) return std::nullopt;
  return data::load_run_tokenizer(saved.tokenizer());
}

int64_t count_steps(const config::Train& train, const Task& task) {
  const auto steps_in = [&](double epochs) {
    // The margin keeps 0.7 epochs of 10 steps at 7.
    const double steps = std::ceil(epochs * task.steps_per_epoch() - 1e-9);
    return static_cast<int64_t>(std::clamp(steps, 1.0, 0x1p53));
  };
  const int64_t steps = train.steps ? *train.steps : steps_in(train.epochs.value_or(1));
  return train.max_epochs ? std::min(steps, steps_in(*train.max_epochs)) : steps;
}

Progress starting_point(const config::Config& config, Task& task, const Resume* resume) {
  const int64_t last_step = count_steps(config.train, task);
  if (resume == nullptr) {
    return {.config = config,
            .precision = config.train.precision,
            .data_fingerprint = task.fingerprint(),
            .last_step = last_step,
            .loss_scale = LossScale::from(config.train),
            .written_keys = config::written_keys(config),
            .inputs = check_task_files(config, task, nullptr)};
  }
  Progress progress = resume->progress;
  progress.inputs = check_task_files(config, task, &resume->progress);
  if (config.checkpoint.allows_change("data")) {
    if (config.data.eval_fraction > 0 && progress.data_fingerprint != task.fingerprint())
      log::warn("data.eval_fraction holds out other rows now, which the run may have learned");
    progress.data_fingerprint = task.fingerprint();
  }
  if (progress.data_fingerprint != task.fingerprint()) {
    throw InputError(
        "data.train: the data has changed since the run in {} began; restore it, "
        "choose another output_dir, or add {} to go on with the new rows",
        config.output_dir, config.checkpoint.allowing("data"));
  }
  if (last_step < progress.last_step) {
    throw InputError(
        "train.{}: the run in {} has {} steps and can be made longer, but not {}; undo "
        "that or choose another output_dir",
        config.train.steps ? "steps" : "epochs", config.output_dir, progress.last_step, last_step);
  }
  // A stream's epochs end where its data does, and are not in the count of steps.
  const bool has_more_epochs = data::was_streamed(progress.data_fingerprint) &&
                               config.train.max_epochs.value_or(INFINITY) >
                                   progress.config.train.max_epochs.value_or(INFINITY);
  if (last_step > progress.last_step || (has_more_epochs && progress.step < last_step))
    progress.stop_reason.clear();
  const config::Train& before = progress.config.train;
  if (config.train.precision != before.precision) progress.precision = config.train.precision;
  if (config.train.precision != before.precision ||
      config.train.loss_scale.value_or(0) != before.loss_scale.value_or(0))
    progress.loss_scale = LossScale::from(config.train);
  progress.config = config;
  progress.last_step = last_step;
  return progress;
}

}  // namespace

Preflight::Preflight(config::Config& config, RunStore& store, const plan::Budget& budget,
                     const parallel::Mesh& mesh, const ops::Backend& backend,
                     const TaskFactory& make_task)
    : config_(config),
      store_(store),
      pinned_(settle(config, store)),
      tokenizer_(tokenizer_of_run(config, store.resume())),
      shapes_(load_model(formats::Content::kShapes)),
      setup_{pinned_, shapes_.decoder.architecture(), tokenizer(), budget.threads, false, mesh,
             backend} {
  if (const auto idle = find_idle_key(config, setup_.architecture)) throw InputError("{}", *idle);
  model::check_mesh_of_run(
      setup_.architecture,
      budget.is_compiled ? parallel::resolve(backends::xla_devices().mesh, {}, 1) : budget.mesh);
  const plan::Workload needs = workload();
  plan::check_fit(config, shapes_, needs, budget);
  task_ = make_task(setup_);
  if (mesh.portion().count > 1 && !task_->divides_rows())
    throw InputError("mesh: this task does not divide its rows among processes; use mesh.tp alone");
  progress_ = starting_point(config, *task_, store.resume());
  plan::check_longest_row(config, shapes_, needs, task_->longest_row(), budget);
  if (budget.is_compiled && budget.gpu && !config.train.memory_gib) check_devices(budget);
}

void Preflight::check_devices(const plan::Budget& budget) const {
  config::Config settled = config_;
  settled.train.precision = progress_.precision;
  plan::Workload needs = workload();
  needs.task_bytes = task_->memory(shapes_);
  const int64_t length = task_->longest_row();
  check_compiled_fit(config_, setup_.backend, load_model(formats::Content::kShapes),
                     plan::plan_resources(settled, shapes_, needs, length, budget), length);
}

plan::Workload Preflight::workload() const {
  return {.optimizer_bytes =
              Optimizer::state_bytes(config_.optimizer, shapes_.decoder.trained_parameters())};
}

model::Model Preflight::load_model(formats::Content content) const {
  const Resume* resume = store_.resume();
  model::Model model = resume != nullptr ? formats::load(resume->checkpoint, resume->folder,
                                                         content, pinned_.model.source.value_or(""))
                                         : formats::initial_model(config_, tokenizer(), content);
  formats::mark_trained(model, config_.model);
  return model;
}

}  // namespace hone::train
