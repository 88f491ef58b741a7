#include "own_loop.h"

#include "computation.h"
#include "hone/hub/hub.h"
#include "hooks.h"
#include "own_rows.h"
#include "sampler.h"

namespace hone::python {
namespace {

bool predicts_next_token(const config::Config& config) {
  return config.task == "sft" || config.task == "pretrain";
}

train::TaskFactory task_for_loop(nanobind::handle host) {
  return [make_task = make_task_with(host)](const train::TaskSetup& setup) {
    const config::Config& config = setup.config;
    if (!config.data.train.empty() || !predicts_next_token(config)) return make_task(setup);
    if (!config.train.steps)
      throw InputError("train.steps: missing; without data.train it alone gives the run's length");
    if (config.data.eval_fraction > 0)
      throw InputError("data.eval_fraction: there is no data.train to take it from; use data.eval");
    train::TaskSetup for_evaluation = setup;
    for_evaluation.evaluation_only = true;
    return make_task_without_data(setup,
                                  config.data.eval.empty() ? nullptr : make_task(for_evaluation));
  };
}

}  // namespace

OwnLoop::OwnLoop(config::Config config, nanobind::handle host)
    : config_(std::move(config)), callbacks_(train::make_callbacks(config_)) {
  callbacks_.push_back({kCallbackName, make_callback(host)});
  session_ = std::make_unique<train::Session>(config_, callbacks_, parallel::Mesh::alone());
  if (!session_->open(task_for_loop(host))) {
    steps_done_ = hub::RunLayout{hub::open_run(config_.output_dir)}.saved_steps().back();
    session_.reset();
    return;
  }
  loop_ = &session_->start();
  loop_->begin();
  note_progress();
}

train::Loop& OwnLoop::ready() {
  if (loop_ == nullptr) {
    throw InputError("the loop is closed or its run has finished; hone.load(\"{}\") has the model",
                     config_.output_dir);
  }
  if (is_in_step_)
    throw InputError("a step has failed or is under way; a new Loop resumes the last checkpoint");
  use_threads(loop_->state().threads);
  return *loop_;
}

void OwnLoop::note_progress() {
  steps_done_ = loop_->state().step;
  is_ending_ = loop_->state().is_ending();
  passes_ = samplings_ = 0;
}

OwnLoop::Figures OwnLoop::forward_backward(const Json& rows, const Json& weights) {
  train::Loop& loop = ready();
  if (is_ending_)
    throw InputError("the run has ended, at step {}; raise train.steps to go on", steps_done_);
  if (rows.is_null() && config_.data.train.empty())
    throw InputError("data.train: missing; set it, or give rows to forward_backward");
  if (rows.is_null())
    return loop.add_gradients(std::bind_front(&train::Task::make_step, &loop.task())).entries();
  if (!predicts_next_token(config_)) {
    throw InputError("rows: task {} reads only data.train; pass no rows, or use `task: sft`",
                     config_.task);
  }
  const std::vector<data::Example> examples = read_rows(rows, loop.state());
  const auto factors = token_weights(examples, weights, config_.train.loss_reduction);
  const auto work = [&](int64_t step, const train::ModelRunner& runner) {
    const Random noise = Random(config_.seed).fork("dropout").fork(step).fork(passes_++);
    return learn_from(examples, factors, noise, runner);
  };
  return loop.add_gradients(work).entries();
}

std::vector<std::vector<float>> OwnLoop::log_probabilities(const Json& rows) {
  const train::Loop& loop = ready();
  return log_probabilities_of(read_rows(rows, loop.state()), loop.runner());
}

OwnLoop::Figures OwnLoop::step() {
  train::Loop& loop = ready();
  is_in_step_ = true;
  train::Metrics metrics;
  try {
    metrics = loop.apply_gradients();
  } catch (const train::TaskError&) {  // Of the evaluation; the step itself is whole.
    is_in_step_ = false;
    note_progress();
    throw;
  } catch (...) {
    is_in_step_ = loop.state().step != steps_done_;
    throw;
  }
  is_in_step_ = false;
  note_progress();
  return metrics.entries();
}

Json OwnLoop::sample(Json order) {
  const train::Loop& loop = ready();
  const train::Run& run = loop.state();
  if (run.tokenizer == nullptr)
    throw InputError(
        "tokenizer.source: samples are text, and the model has no tokenizer; name one");
  if (order.at("seed").is_null())
    order["seed"] = Random(config_.seed).fork("sample").fork(run.step).bits(samplings_++);
  return sample_from(run.model, loop.runner().context, *run.tokenizer, order);
}

std::string OwnLoop::save() {
  train::Loop& loop = ready();
  loop.save_now();
  return loop.state().folder.checkpoint(steps_done_).string();
}

void OwnLoop::close() {
  if (loop_ == nullptr) return;
  use_threads(loop_->state().threads);
  const std::unique_ptr<train::Session> session = std::move(session_);
  train::Loop& loop = *std::exchange(loop_, nullptr);
  if (!is_in_step_ && loop.end()) session->finish();
}

}  // namespace hone::python
