#include "hone/train/loop.h"

#include <ATen/ops/stack.h>

#include <cmath>

#include "hone/base/log.h"
#include "hone/base/signals.h"
#include "hone/ops/update.h"
#include "hone/train/gradients.h"

namespace hone::train {
namespace {

// The routers' figures, which are computed now and read when they are reported.
class RoutingFigures {
 public:
  RoutingFigures(const ModelRunner& runner, ops::Readback& readback) : readback_(readback) {
    const Tensor sums = runner.options.router_stats->sums();
    runner.mesh.sum_over_portions(sums);
    balance_loss_ =
        readback.add(model::balance_loss(sums, runner.decoder().architecture().experts_per_token));
    highest_load_ = readback.add(model::highest_load(sums));
    loads_ = readback.add(model::expert_loads(sums));
  }

  void report(Metrics& metrics) const {
    metrics.set("balance_loss", readback_[balance_loss_][0]);
    metrics.set("max_expert_load", readback_[highest_load_][0]);
    for (int expert = 0; const double load : readback_[loads_])
      metrics.set(fmt::format("expert_load/{}", expert++), load);
  }

 private:
  ops::Readback& readback_;
  ops::Readback::Ticket balance_loss_, highest_load_, loads_;
};

// The name of such a trained parameter, if there is one.
std::optional<std::string> find_non_finite(const Run& run) {
  const ops::Backend& backend = *run.context.backend;
  const auto first_among = [&](const std::vector<Tensors>& weights) -> std::optional<size_t> {
    Tensors squares;
    for (const Tensors& weight : weights)
      squares.push_back(ops::sum_of_squares(run.context, weight[0]));
    const std::vector<double> sums = backend.read({at::stack(squares)})[0];
    const auto found = std::ranges::find_if(sums, [](double sum) { return !std::isfinite(sum); });
    return found != sums.end() ? std::optional(found - sums.begin()) : std::nullopt;
  };
  std::vector<Tensors> each;
  each.reserve(run.trained.size());
  for (const model::Parameter& parameter : run.trained) each.push_back({parameter.value});
  if (!first_among(backend.coalesce(each))) return std::nullopt;
  return run.trained[first_among(each).value_or(0)].name;
}

}  // namespace

Loop::Loop(Parts parts)
    : run_(parts.run),
      task_(parts.task),
      callbacks_(parts.callbacks),
      schedule_(std::move(parts.schedule)),
      runner_(std::move(parts.runner)),
      progress_(std::move(parts.progress)),
      saves_in_background_(parts.saves_in_background),
      saved_step_(
          run_.mesh.broadcast(fs::exists(run_.folder.checkpoint(run_.step)) ? run_.step : -1)),
      finished_step_(run_.step),
      writer_(run_.config.checkpoint, run_.folder, parts.folder) {}

void Loop::begin() {
  call(&Callback::on_start);
  synchronize();
  if (run_.step == 0 && !is_stopped_) evaluate_before_training();
  since_step_ = {};
}

void Loop::run() {
  begin();
  while (!run_.is_ending() && !is_stopped_) {
    try {
      ++run_.step;
      step();
    } catch (const StepAbandoned&) {
      --run_.step;
      break;
    } catch (const TaskError& error) {
      run_.step = finished_step_;
      synchronize();
      if (is_stopped_) break;  // The signal may have caused it.
      save_now();
      throw Error("{}; the run is saved at step {}, and the same command resumes it", error.what(),
                  run_.step);
    }
    between_steps();
  }
  raise_failure();
  if (end()) return;
  throw Interrupted("stopped after step {} of {} and saved; the same command resumes the run",
                    run_.step, run_.last_step);
}

void Loop::step() {
  const Stopwatch watch;
  ops::Readback readback(runner_.backend());
  begin_step();
  TakenStep taken =
      take_micro_batches(run_.step, std::bind_front(&Task::make_step, &task_), readback);
  prepare_next_step();
  const auto report = [&] {
    Metrics metrics = taken.report();
    run_.step_flops = taken.flops();
    return metrics;
  };
  complete_step(report, readback, watch);
}

// While an accelerator is busy with this one's micro-batches.
void Loop::prepare_next_step() {
  if (runner_.backend().device().is_cpu() || !task_.knows_steps_ahead() || run_.is_ending()) return;
  try {
    next_step_.emplace(runner_, task_.make_step(run_.step + 1, runner_));
  } catch (const Error&) {
    next_step_.reset();  // It fails again in its turn, when this step is safe.
  }
}

void Loop::begin_step() {
  zero_gradients(run_);
  runner_.context.loss_scale = progress_.loss_scale.factor;
  const model::Architecture& architecture = runner_.decoder().architecture();
  if (architecture.experts == 0) return;
  runner_.options.router_stats =
      std::make_shared<model::RouterStats>(architecture, runner_.backend().device());
}

TakenStep Loop::take_micro_batches(int64_t step, const MakeStep& make_step,
                                   ops::Readback& readback) {
  std::optional<TakenStep> taken;
  together([&] {
    if (!next_step_) next_step_.emplace(runner_, make_step(step, runner_));
    taken.emplace(runner_, *std::exchange(next_step_, std::nullopt), readback);
  });
  return *std::move(taken);
}

Metrics Loop::complete_step(const std::function<Metrics()>& report, ops::Readback& readback,
                            const Stopwatch& watch) {
  Metrics metrics = update(report, readback);
  metrics.set("seconds", watch.seconds());
  call(&Callback::after_update, metrics);
  synchronize();
  std::exception_ptr failure;
  try {
    if (run_.is_ending() || run_.has_regular_evaluation()) evaluate(metrics);
  } catch (const TaskError&) {
    failure = std::current_exception();
  }
  call(&Callback::after_step, metrics);
  finished_step_ = run_.step;
  if (failure) std::rethrow_exception(failure);
  return metrics;
}

Metrics Loop::update(const std::function<Metrics()>& report, ops::Readback& readback) {
  const at::NoGradGuard no_graph;
  const LossScale& scale = progress_.loss_scale;
  const bool is_scaled = scale.kind != LossScale::Kind::kNone;
  const bool may_change = std::ranges::any_of(callbacks_, [](const NamedCallback& named) {
    return named.callback->may_change_gradients();
  });
  reduce_gradients(run_, scale.factor);
  std::optional<RoutingFigures> routing;
  if (runner_.options.router_stats) routing.emplace(runner_, readback);
  std::optional<GradientNorm> pending_norm;
  if (is_scaled || !may_change) pending_norm.emplace(run_, readback);

  Metrics metrics = report();  // The one wait for the device.
  if (routing) routing->report(metrics);
  const double rate_factor = schedule_(run_.step - 1);
  metrics.set("learning_rate", rate_factor * run_.config.optimizer.learning_rate);
  if (is_scaled) {
    metrics.set("loss_scale", scale.factor);
    if (has_overflowed(pending_norm->value())) return metrics;
  }
  call(&Callback::after_backward, metrics);
  if (may_change) pending_norm.emplace(run_, readback);
  const double norm = pending_norm->value();
  metrics.set("grad_norm", norm);
  call(&Callback::before_update, metrics);
  run_.optimizer.step(run_.context, {++progress_.updates, rate_factor, clip_gradients(run_, norm)});
  runner_.backend().flush();
  return metrics;
}

// If so, the update is skipped.
bool Loop::has_overflowed(double norm) {
  LossScale& scale = progress_.loss_scale;
  if (std::isfinite(norm) || !scale.can_skip()) {
    scale.record_success();
    return false;
  }
  if (scale.kind == LossScale::Kind::kStatic)
    log::warn("step {} is skipped: its gradients overflowed; lower train.loss_scale", run_.step);
  scale.record_overflow();
  return true;
}

Metrics Loop::add_gradients(const MakeStep& make_step) {
  std::optional<Metrics> sum = std::exchange(added_, std::nullopt);
  if (!sum) {
    begin_step();
    sum.emplace();
    added_flops_ = 0;
  }
  ops::Readback readback(runner_.backend());
  TakenStep taken = take_micro_batches(run_.step + 1, make_step, readback);
  Metrics part = taken.report();
  for (const auto& [name, value] : part.entries()) sum->add(name, value);
  added_flops_ += taken.flops();
  added_ = std::move(sum);
  return part;
}

Metrics Loop::apply_gradients() {
  if (!added_) throw InputError("the step has no gradients yet; call forward_backward first");
  ++run_.step;
  run_.step_flops = added_flops_;
  ops::Readback readback(runner_.backend());
  Metrics metrics = complete_step([sum = *std::exchange(added_, std::nullopt)] { return sum; },
                                  readback, since_step_);
  between_steps();
  raise_failure();
  since_step_ = {};
  return metrics;
}

bool Loop::end() {
  if (run_.is_ending() && !run_.config.checkpoint.at_end) saved_step_ = run_.step;
  if (!run_.is_ending()) {
    save_now();
    return false;
  }
  save(/*in_background=*/false);  // The final model's upload follows, and waits for both.
  call(&Callback::on_finish);
  synchronize();
  raise_failure();
  return true;
}

void Loop::save_now() {
  save(/*in_background=*/false);
  run_.mesh.with_long_timeout([&] {
    writer_.wait_for_uploads();
    run_.mesh.barrier();
  });
}

void Loop::between_steps() {
  writer_.poll();
  synchronize();
  if (is_save_due_ && !run_.is_ending()) save(saves_in_background_);
}

// Signals, clocks and callbacks may differ between the processes; what follows from them must not.
void Loop::synchronize() {
  const std::vector<Json> all = run_.mesh.all_gather_object(
      {StopSignals::received(), writer_.is_due(run_.step), run_.stop_reason, run_.failure});
  is_save_due_ = all[0][1];
  run_.stop_reason.clear();
  for (const Json& wishes : all) {
    is_stopped_ |= wishes[0].get<bool>();
    if (run_.stop_reason.empty()) run_.stop_reason = wishes[2];
    if (run_.failure.empty()) run_.failure = wishes[3];
  }
  is_stopped_ |= !run_.failure.empty();
}

// If one process abandons the work or its task fails, all end it in that way.
void Loop::together(const std::function<void()>& work) const {
  std::string failure;
  try {
    work();
    run_.mesh.barrier();
    return;
  } catch (const StepAbandoned&) {
    failure = run_.mesh.abort("");
  } catch (const TaskError& error) {
    failure = run_.mesh.abort(error.what());
  } catch (const parallel::Abort& abort) {
    failure = abort.reason;
  }
  if (failure.empty()) throw StepAbandoned();
  throw TaskError("{}", failure);
}

void Loop::raise_failure() {
  if (run_.failure.empty()) return;
  save_now();
  throw Error("{}; the run is saved at step {}, and the same command resumes it", run_.failure,
              run_.step);
}

Metrics Loop::evaluation() {
  Evaluation result;
  together([&] { result = task_.evaluate(runner_); });
  run_.answers = std::move(result.answers);
  return result.flat();
}

void Loop::evaluate_before_training() {
  const config::Eval& keys = run_.config.eval;
  if (run_.evaluation_metrics.empty() || (keys.metrics.empty() && !keys.at_start)) return;
  try {
    const Metrics metrics = evaluation();
    call(&Callback::before_training, metrics);
  } catch (const TaskError&) {
    synchronize();
    if (!is_stopped_) throw;  // Otherwise the signal may have caused it.
  }
  synchronize();
}

void Loop::evaluate(Metrics& metrics) {
  if (run_.evaluation_metrics.empty()) return;
  const Metrics scores = evaluation();
  for (const auto& [name, value] : scores.entries()) metrics.set(name, value);
  call(&Callback::after_evaluation, metrics);
}

void Loop::save(bool in_background) {
  run_.mesh.with_long_timeout([&] {
    if (saved_step_ != run_.step) write_checkpoint(in_background);
    if (!in_background) writer_.wait();
    run_.mesh.barrier();
  });
}

void Loop::write_checkpoint(bool in_background) {
  // A finite loss does not vouch for the weights after the update, and good checkpoints would be
  // removed to make room for this one.
  if (const auto name = find_non_finite(run_)) {
    throw Error(
        "step {}: {} is no longer finite, so the step is not saved; lower "
        "optimizer.learning_rate",
        run_.step, *name);
  }
  progress_.step = saved_step_ = run_.step;
  progress_.stop_reason = run_.stop_reason;
  formats::Checkpoint checkpoint = capture(progress_, run_, callbacks_);
  if (run_.mesh.size() > 1) {
    writer_.write_together(run_, std::move(checkpoint), in_background);
  } else if (in_background) {
    writer_.write_in_background(std::move(checkpoint), run_.step);
  } else {
    writer_.write(checkpoint, run_.step);
  }
}

}  // namespace hone::train
