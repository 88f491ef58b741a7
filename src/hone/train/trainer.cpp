#include "hone/train/trainer.h"

#include <cmath>

#include "hone/base/log.h"
#include "hone/base/machine.h"
#include "hone/base/signals.h"
#include "hone/base/strings.h"
#include "hone/data/splits.h"
#include "hone/kernels/cpu/simd.h"
#include "hone/model/cost.h"
#include "hone/model/initial.h"
#include "hone/train/loop.h"
#include "hone/train/notes.h"
#include "hone/train/run_folder.h"

namespace hone::train {
namespace {

using model::Content;

std::optional<text::Tokenizer> load_tokenizer(const config::Config& config, const RunFolder& folder,
                                              const std::optional<Resume>& resume) {
  // A resume does not depend on the source, which may have moved on or be out of reach.
  if (!resume) return data::load_tokenizer(config);
  if (!fs::exists(folder.layout().tokenizer())) return std::nullopt;
  return text::Tokenizer::load(folder.layout().tokenizer());
}

model::Model load_model(const config::Config& config, const text::Tokenizer* tokenizer,
                        const std::optional<Resume>& resume, Content content) {
  model::Model model = resume ? model::load(resume->checkpoint, resume->folder, content)
                              : model::initial_model(config, tokenizer, content);
  model::mark_trained(model, config.model);
  return model;
}

// Whatever can be found wrong without weights or data, before either is downloaded or read.
void check_shapes(const config::Config& config, const model::Model& shapes) {
  const Optimizer optimizer(config.optimizer, shapes.decoder.trained_parameters());
  const Memory memory = plan_resources(config, shapes, &optimizer, 1).memory;
  // Stored weights that are frozen stay in their files; all else must be resident.
  const int64_t needed = (config.model.source ? memory.gradients : memory.weights) +
                         memory.gradients + memory.optimizer;
  if (needed <= usable_memory() || config.train.memory_gib) return;
  throw InputError(
      "model: weights, gradients and optimizer state need {}, but the process may use "
      "{}; use model.lora or a smaller model, or set train.memory_gib to try anyway",
      format_bytes(needed), format_bytes(usable_memory()));
}

int64_t count_steps(const config::Train& train, const Task& task) {
  if (train.steps) return *train.steps;
  // The margin keeps 0.7 epochs of 10 steps at 7.
  const double steps = std::ceil(train.epochs.value_or(1) * task.steps_per_epoch() - 1e-9);
  return static_cast<int64_t>(std::clamp(steps, 1.0, 0x1p53));
}

Progress starting_point(const config::Config& config, const Task& task,
                        const std::optional<Resume>& resume) {
  const int64_t last_step = count_steps(config.train, task);
  if (!resume) {
    return {.config = config,
            .precision = resolve_precision(config.train.precision),
            .data_fingerprint = task.fingerprint(),
            .last_step = last_step,
            .loss_scale = LossScale::from(config.train)};
  }
  Progress progress = resume->progress;
  if (progress.data_fingerprint != task.fingerprint()) {
    throw InputError(
        "data.train: the data has changed since the run in {} began; restore it or "
        "choose another output_dir",
        config.output_dir);
  }
  if (last_step < progress.last_step) {
    throw InputError(
        "train.{}: the run in {} has {} steps and can be made longer, but not {}; undo "
        "that or choose another output_dir",
        config.train.steps ? "steps" : "epochs", config.output_dir, progress.last_step, last_step);
  }
  if (last_step > progress.last_step) progress.stop_reason.clear();
  progress.config = config;
  progress.last_step = last_step;
  return progress;
}

// Puts a task's callback first for as long as the task lives.
class TaskCallback {
 public:
  TaskCallback(Task& task, std::vector<NamedCallback>& all) : all_(all) {
    if (auto own = task.make_callback()) all.insert(all.begin(), {kName, std::move(own)});
  }
  TaskCallback(const TaskCallback&) = delete;
  TaskCallback& operator=(const TaskCallback&) = delete;
  ~TaskCallback() {
    if (!all_.empty() && all_.front().name == kName) all_.erase(all_.begin());
  }

 private:
  static constexpr const char* kName = "(task)";

  std::vector<NamedCallback>& all_;
};

void announce(const Run& run, const Resources& resources) {
  for (const std::string& note : notes_on(run.config, run.model, resources)) log::warn("{}", note);
  const auto [total, trained] = model::count_parameters(run.model.decoder);
  log::info("training {} of {} parameters for {} steps: {}, {} threads, {}, about {} of memory",
            format_count(trained), format_count(total), format_count(run.last_step),
            config::name_of(resources.precision), resources.threads,
            run.context.fused ? kernels::cpu::simd().name : "reference kernels",
            format_bytes(resources.memory.total()));
  if (resources.recomputed_layers > 0) {
    log::info("recomputing {} of {} layers", resources.recomputed_layers,
              run.model.decoder.architecture().layers);
  }
  if (run.step > 0) log::info("resuming from step {}", run.step);
}

}  // namespace

Trainer::Trainer(config::Config config, TaskFactory make_task)
    : config_(std::move(config)),
      make_task_(std::move(make_task)),
      callbacks_(make_callbacks(config_)) {}

void Trainer::add_callback(std::string name, std::unique_ptr<Callback> callback) {
  require(std::ranges::find(callbacks_, name, &NamedCallback::name) == callbacks_.end(),
          "there is a callback named {} already", name);
  callbacks_.push_back({std::move(name), std::move(callback)});
}

void Trainer::fit() {
  const int threads = start_device(config_);
  RunFolder folder(config_);
  std::optional<Resume> resume = folder.find_resume();
  const std::optional<text::Tokenizer> loaded = load_tokenizer(config_, folder, resume);
  const text::Tokenizer* tokenizer = loaded ? &*loaded : nullptr;
  const model::Model shapes = load_model(config_, tokenizer, resume, Content::kShapes);
  check_shapes(config_, shapes);

  const auto task = make_task_({config_, shapes.decoder.architecture(), tokenizer, threads});
  const Progress progress = starting_point(config_, *task, resume);
  if (folder.is_finished() && progress.last_step == resume->progress.last_step) {
    log::info("{} has already finished; raise train.steps to go on, or choose another output_dir",
              config_.output_dir);
    return;
  }
  Schedule schedule = make_schedule(config_.schedule, progress.last_step);

  model::Model model = load_model(config_, tokenizer, resume, Content::kWeights);
  const std::vector<model::Parameter> trained = model.decoder.trained_parameters();
  Optimizer optimizer(config_.optimizer, trained);
  config::Config settled = config_;
  settled.train.precision = progress.precision;  // Also on a machine where `auto` differs.
  const Resources resources =
      plan_resources(settled, model, &optimizer, task->longest_row(), task->memory(model));
  Run run{.config = config_,
          .folder = folder.layout(),
          .model = model,
          .tokenizer = tokenizer,
          .trained = trained,
          .optimizer = optimizer,
          .threads = threads,
          .step = progress.step,
          .last_step = progress.last_step,
          .stop_reason = progress.stop_reason};
  const Metrics blank = task->blank_evaluation().flat();
  for (const auto& [name, value] : blank.entries()) run.evaluation_metrics.push_back(name);
  const TaskCallback own(*task, callbacks_);
  for (const auto& [name, callback] : callbacks_) callback->check(run);
  if (resume) restore(resume->checkpoint, run, callbacks_);

  const StopSignals signals;
  folder.begin(tokenizer, resume.has_value());
  if (model.lora && !resume) model::pin_base(model, tokenizer, run.folder.base_model());
  resume.reset();
  folder.publish();
  const Pass pass = make_pass(config_, model, resources);
  run.context = pass.context;
  announce(run, resources);
  Loop({run, *task, callbacks_, std::move(schedule), pass, progress,
        resources.saves_in_background(), [&] { folder.publish(); }})
      .run();
  folder.finish(model, tokenizer);
  log::info("saved {}", (fs::path(config_.output_dir) / "final").string());
}

}  // namespace hone::train
