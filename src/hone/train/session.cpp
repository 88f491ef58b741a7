#include "hone/train/session.h"

#include <algorithm>

#include "hone/backends/devices.h"
#include "hone/backends/runtime.h"
#include "hone/base/hash.h"
#include "hone/base/log.h"
#include "hone/base/signals.h"
#include "hone/base/strings.h"
#include "hone/config/xla_rules.h"
#include "hone/model/adaptation.h"
#include "hone/model/cost.h"
#include "hone/model/quantization.h"
#include "hone/model/wide_layers.h"
#include "hone/parallel/agreement.h"
#include "hone/plan/fit.h"
#include "hone/plan/notes.h"
#include "hone/train/inputs.h"

namespace hone::train {
namespace {

backends::xla::Hosts hosts_of(const parallel::Mesh& mesh) {
  if (mesh.controllers() == 1) return {};
  return {mesh.rank(), mesh.controllers(), std::bind_front(&parallel::Store::set, mesh.store()),
          std::bind_front(&parallel::Store::find, mesh.store()),
          [&mesh](const std::function<void()>& work) {
            const parallel::Waiting waiting(mesh.heartbeat());
            work();
          }};
}

const ops::Backend& open_backend(const config::Config& config, const parallel::Mesh& mesh,
                                 int threads) {
  backends::start_runtime(threads);
  return backends::open(config, mesh.local_rank().index, hosts_of(mesh));
}

// Enough of the weights to tell two models apart, without reading them all.
std::string sample_of(const model::Decoder& decoder) {
  constexpr size_t kBytes = 1 << 16;
  // A quantised parameter has only a shape; its codes stand for it.
  Tensors stored = model::base_storage(decoder);
  for (const model::Parameter& parameter : decoder.parameters()) {
    if (is_adaptation(decoder, parameter)) stored.push_back(parameter.value);
  }
  Hasher hasher;
  for (const Tensor& value : stored) {
    if (value.is_meta()) continue;
    hasher.add(
        {static_cast<const char*>(value.const_data_ptr()), std::min(kBytes, value.nbytes())});
  }
  return hasher.hex();
}

model::Model load_weights(const Preflight& preflight) {
  const TaskSetup& setup = preflight.setup();
  std::optional<model::Model> model;
  setup.mesh.leader_first([&] { model = preflight.load_model(setup.content()); });
  if (setup.mesh.size() == 1) return *std::move(model);
  // The ranks of a tp group repeat each other's sums and samples, and must get the same bits.
  const std::string_view kernels = setup.mesh.shape().tp > 1 ? backends::instruction_set() : "";
  parallel::agree_on(
      setup.mesh,
      {{"model",
        {{"config.json", model->decoder.architecture().config},
         {"weights", sample_of(model->decoder)}}},
       {"device", c10::DeviceTypeName(setup.backend.device().type(), /*lower_case=*/true)},
       {"HONE_ISA", kernels}});
  return *std::move(model);
}

plan::Resources plan_run(config::Config config, Preflight& preflight, const model::Model& model,
                         const plan::Budget& budget) {
  // Also on a machine where `auto` differs.
  config.train.precision = preflight.progress().precision;
  plan::Workload workload = preflight.workload();
  workload.task_bytes = preflight.task().memory(model);
  return plan::plan_resources(config, model, workload, preflight.task().longest_row(), budget);
}

Optimizer optimizer_for(const config::Config& config, const model::Decoder& decoder) {
  return {config.optimizer, decoder.trained_parameters(), decoder.sharding.get()};
}

// Trained weights may come to suit int8 better or worse, which must not change a resumed run.
void keep_wide_layers(Progress& progress, model::Decoder& decoder) {
  if (!progress.wide_layers) progress.wide_layers = model::wide_layers(decoder);
  const config::Names& names = *progress.wide_layers;
  model::set_wide_layers(decoder, names);
  if (names.empty()) return;
  log::info("layers that stay out of int8, for their large weights: {}, such as {}", names.size(),
            names.back());
}

void announce(const Run& run, const plan::Resources& resources) {
  for (const std::string& note : plan::notes_on(run.model, resources)) log::warn("{}", note);
  if (const auto idle = config::note_on_idle_lanes(run.config, run.context.backend->lanes()))
    log::warn("{}", *idle);
  if (run.config.eval.every_epoch && run.steps_per_epoch > run.last_step)
    log::warn("eval.every_epoch: no epoch ends within the run; set train.eval_every");
  const auto [total, trained] = model::count_parameters(run.model.decoder);
  log::info("training {} of {} parameters for {} steps: {}, {} threads, {}, about {} of memory",
            format_count(trained), format_count(total), format_count(run.last_step),
            config::name_of(resources.precision), resources.threads, run.context.backend->name(),
            format_bytes(resources.memory.total()));
  if (run.mesh.controllers() > 1) {
    log::info("on {} hosts; the memory is each device's", run.mesh.controllers());
  } else if (run.mesh.size() > 1) {
    log::info("on {} processes as {}; threads and memory are each one's", run.mesh.size(),
              run.mesh.shape().text());
  }
  if (resources.recomputed_layers > 0) {
    log::info("recomputing {} of {} layers", resources.recomputed_layers,
              run.model.decoder.architecture().layers);
  }
  if (run.step > 0) log::info("resuming from step {}", run.step);
}

}  // namespace

// Puts a task's callback first for as long as the task lives.
class Session::TaskCallback {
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

// The weights on their device, and what trains them.
struct Session::State {
  model::Model model;
  std::unique_ptr<model::Model> unsharded;  // Of a new LoRA run's leader, until its base is pinned.
  plan::Resources resources;
  Optimizer optimizer;
  Run run;
  TaskCallback task_callback;

  State(Session& session, Preflight& preflight)
      : model(load_weights(preflight)),
        unsharded(model.lora && session.store_->resume() == nullptr && session.mesh_.is_leader()
                      ? std::make_unique<model::Model>(model)
                      : nullptr),
        resources(plan_run(session.config_, preflight, model, session.budget_)),
        optimizer(optimizer_for(
            session.config_,
            preflight.setup().place(model.decoder, plan::kernel_precision(resources)))),
        run(make_run(session, preflight)),
        task_callback(preflight.task(), session.callbacks_) {
    preflight.task().join(run);
  }

  Run make_run(const Session& session, Preflight& preflight) {
    const Progress& progress = preflight.progress();
    Run made{.config = session.config_,
             .folder = session.store_->layout(),
             .model = model,
             .tokenizer = preflight.tokenizer(),
             .trained = model.decoder.trained_parameters(),
             .optimizer = optimizer,
             .context = {.backend = &session.backend_},
             .threads = session.budget_.threads,
             .evaluation_fingerprint = preflight.task().evaluation_fingerprint(),
             .steps_per_epoch = preflight.task().steps_per_epoch(),
             .step = progress.step,
             .last_step = progress.last_step,
             .stop_reason = progress.stop_reason,
             .mesh = session.mesh_};
    const Metrics blank = preflight.task().blank_evaluation().flat();
    for (const auto& [name, value] : blank.entries()) made.evaluation_metrics.push_back(name);
    return made;
  }
};

Session::Session(const config::Config& config, std::vector<NamedCallback>& callbacks,
                 const parallel::Mesh& mesh)
    : config_(config),
      callbacks_(callbacks),
      mesh_(mesh),
      budget_(plan::Budget::of(config, mesh.shape(), mesh.local_rank())),
      backend_(open_backend(config, mesh, budget_.threads)) {
  budget_.move_to_xla(config);
  if (!mesh.is_leader()) remove_loggers(callbacks);
}

Session::~Session() = default;

// False if the run has finished already.
bool Session::check_inputs(const TaskFactory& make_task) {
  store_ = std::make_unique<RunStore>(config_, mesh_);
  mesh_.leader_first([&] {
    preflight_ = std::make_unique<Preflight>(config_, *store_, budget_, mesh_, backend_, make_task);
  });
  const Task& task = preflight_->task();
  Progress& progress = preflight_->progress();
  parallel::agree_on(
      mesh_, {{"data", {{"train", task.fingerprint()}, {"eval", task.evaluation_fingerprint()}}}});
  progress.precision = mesh_.broadcast(budget_.resolve(progress.precision));
  if (mesh_.broadcast(store_->is_finished() &&
                      progress.last_step == store_->resume()->progress.last_step &&
                      progress.stop_reason == store_->resume()->progress.stop_reason)) {
    return false;
  }
  make_schedule(config_.schedule, progress.last_step);  // It refuses a bad one.
  return true;
}

bool Session::open(const TaskFactory& make_task) {
  mesh_.with_long_timeout([&] {
    if (!check_inputs(make_task)) return;
    state_ = std::make_unique<State>(*this, *preflight_);
    if (store_->resume() == nullptr && mesh_.is_leader())
      preflight_->progress().inputs.update(identify_sources(config_));
  });
  if (!state_) {
    log::info("{} has already finished; raise train.steps to go on, or choose another output_dir",
              config_.output_dir);
    return false;
  }
  for (const NamedCallback& named : callbacks_) named.callback->check(state_->run);
  if (const Resume* resume = store_->resume()) restore(resume->checkpoint, state_->run, callbacks_);
  // Only a caller that holds StopSignals of its own gets here after one.
  if (mesh_.size() == 1 && StopSignals::received())
    throw Interrupted("stopped before the first step; the same command starts the run again");
  return true;
}

Loop& Session::start() {
  State& state = *state_;
  const auto pin_base = [&] {
    if (!state.unsharded) return;
    formats::pin_base(*state.unsharded, state.run.tokenizer, store_->layout().base_model());
    state.model.base = std::exchange(state.unsharded, nullptr)->base;
  };
  mesh_.with_long_timeout([&] { store_->begin(state.run.tokenizer, pin_base); });
  Progress& progress = preflight_->progress();
  if (progress.precision == config::Precision::kInt8)
    keep_wide_layers(progress, state.model.decoder);
  const ModelRunner runner = make_runner(config_, backend_, state.model, state.resources);
  state.run.context = runner.context;
  announce(state.run, state.resources);
  loop_ = std::make_unique<Loop>(Loop::Parts{state.run, preflight_->task(), callbacks_,
                                             make_schedule(config_.schedule, progress.last_step),
                                             runner, progress, state.resources.saves_in_background,
                                             store_->folder()});
  return *loop_;
}

void Session::finish() {
  loop_.reset();
  mesh_.with_long_timeout([&] { store_->finish(state_->model, state_->run.tokenizer); });
  if (const auto peak = backend_.peak_memory()) {
    log::info("tensors took at most {} of the GPU's memory; the plan had {} for them",
              format_bytes(*peak),
              format_bytes(state_->resources.memory.total() - state_->resources.memory.program));
  }
  log::info("saved {}", (fs::path(config_.output_dir) / "final").string());
}

void Session::run(const TaskFactory& make_task) {
  const auto train = [&] {
    if (!open(make_task)) return;
    const StopSignals signals;
    start().run();
    finish();
  };
  backends::advise_on_memory(train, [&] {
    return plan::advice_on_memory(config_, state_ ? &state_->resources : nullptr,
                                  preflight_ ? preflight_->task().longest_row() : 0);
  });
}

}  // namespace hone::train
