#include "hone/tasks/rl/critic.h"

#include <ATen/ops/zeros.h>

#include <cmath>

#include "hone/formats/initial.h"
#include "hone/model/adaptation.h"
#include "hone/model/quantization.h"
#include "hone/model/sharding.h"
#include "hone/ops/autograd.h"
#include "hone/plan/planner.h"
#include "hone/tasks/same_tokens.h"
#include "hone/tasks/score_head.h"
#include "hone/train/gradients.h"

namespace hone::tasks {
namespace {

constexpr const char* kWeights = "critic.";
constexpr const char* kState = "critic_optimizer.";

config::Config config_of_critic(config::Config config) {
  const config::Ppo keys = config.ppo.value();
  config.task = "reward";
  if (!keys.critic) config.optimizer.groups.clear();
  config.optimizer = keys.critic_optimizer.value_or(config.optimizer);
  config.schedule = keys.critic_schedule.value_or(config.schedule);
  if (!keys.critic) return config;
  if (keys.critic->source)
    config.model = {.source = keys.critic->source,
                    .lora = config.model.lora,
                    .quantize = config.model.quantize};
  if (keys.critic->lora || keys.critic->every_weight) config.model.lora = keys.critic->lora;
  if (!config.model.lora) config.model.quantize.reset();
  return config;
}

model::Model make_model(const config::Config& own, const text::Tokenizer* tokenizer,
                        formats::Content content) {
  try {
    model::Model model = formats::initial_model(own, tokenizer, content);
    formats::mark_trained(model, own.model);
    return model;
  } catch (const InputError& error) {
    throw InputError("ppo.critic: {}", error.what());
  }
}

std::optional<model::Model> own_model(const config::Config& own, const train::TaskSetup& setup) {
  if (!setup.config.ppo->critic) return std::nullopt;
  std::optional<model::Model> model;
  setup.mesh.leader_first([&] { model = make_model(own, setup.tokenizer, setup.content()); });
  return model;
}

std::vector<model::Parameter> trained_parameters(std::optional<model::Model>& model,
                                                 const train::TaskSetup& setup) {
  if (model) return setup.place(model->decoder).trained_parameters();
  const Tensor head = setup.backend.upload(at::zeros({1, setup.architecture.hidden_size}));
  return {{fmt::format("{}.weight", model::kScoreHead), head.requires_grad_(), model::Role::kHead}};
}

}  // namespace

Critic::Critic(const train::TaskSetup& setup, train::Run& policy)
    : config_(config_of_critic(setup.config)),
      policy_share_(setup.config.ppo->value_weight),
      model_(own_model(config_, setup)),
      trained_(trained_parameters(model_, setup)),
      optimizer_(config_.optimizer, trained_, model_ ? model_->decoder.sharding.get() : nullptr),
      schedule_(train::make_schedule(config_.schedule, policy.last_step)),
      run_{.config = config_,
           .model = model_ ? *model_ : policy.model,
           .trained = trained_,
           .optimizer = optimizer_,
           .context = policy.context,
           .mesh = policy.mesh} {
  for (const model::Parameter& parameter : trained_)
    policy.other_placements[kWeights + parameter.name] = run_.placement_of(parameter.name);
  for (const auto& [name, tensor] : optimizer_.state())
    policy.other_placements[kState + name] = optimizer_.placement_of(name);
}

void Critic::check(const train::TaskSetup& setup) {
  const std::optional<config::Critic>& keys = setup.config.ppo->critic;
  if (!keys || !keys->source) return;
  const model::Model shapes =
      make_model(config_of_critic(setup.config), setup.tokenizer, formats::Content::kShapes);
  const model::Architecture& architecture = shapes.decoder.architecture();
  model::check_mesh(architecture, setup.mesh.shape(), "ppo.critic");
  check_same_tokens(setup, "ppo.critic", *keys->source, architecture);
}

int64_t Critic::memory(const config::Config& config) {
  if (!config.ppo->critic) return 0;
  config::Config own = config_of_critic(config);
  const bool is_copy = !config.ppo->critic->source;
  if (!is_copy) own.tokenizer = {};
  const model::Model shapes =
      is_copy ? plan::shapes_of(own) : make_model(own, nullptr, formats::Content::kShapes);
  const std::vector<model::Parameter> trained = shapes.decoder.trained_parameters();
  int64_t bytes = train::Optimizer::state_bytes(own.optimizer, trained);
  for (const model::Parameter& parameter : trained) bytes += parameter.value.nbytes();
  for (const Tensor& weight : base_storage(shapes.decoder)) bytes += weight.nbytes();
  return bytes;
}

Tensor Critic::values(const train::ModelRunner& runner, const ops::Batch& batch,
                      const Tensor& hidden) const {
  if (is_head()) {
    // The head gets the whole gradient, and the policy its share.
    const Tensor fixed = hidden.detach();
    return scores_of(fixed.add(hidden.sub(fixed), policy_share_), trained_[0].value).squeeze(1);
  }
  const model::Decoder& decoder = model_->decoder;
  const int64_t recomputed = runner.options.recomputed_layers * decoder.architecture().layers /
                             runner.decoder().architecture().layers;
  const Tensor own = decoder.forward(runner.context, batch, {.recomputed_layers = recomputed});
  return scores_of(own, decoder.head.projection.weight.values).squeeze(1);
}

void Critic::share_base(const train::Run& policy) {
  if (is_head() || !model_->lora || !policy.model.lora || model_->decoder.sharding) return;
  if (!model_->base.source.empty() && model_->base.pinned() == policy.model.base.pinned())
    model::share_base(model_->decoder, policy.model.decoder);
}

void Critic::zero_gradients() const { train::zero_gradients(run_); }

void Critic::update(const train::Run& policy, train::Metrics& metrics) {
  const at::NoGradGuard no_graph;
  const double scale = metrics.find("loss_scale").value_or(1);
  if (is_head()) {
    policy.mesh.sum_over_portions(ops::gradient_of(trained_[0].value).div_(scale));
  } else {
    train::reduce_gradients(run_, scale);
  }
  ops::Readback readback(*run_.context.backend);
  const double norm = train::GradientNorm(run_, readback).value();
  metrics.set("critic_grad_norm", norm);
  if (!std::isfinite(norm) && scale > 1) return;  // An overflow in fp16, which skips an update.
  if (!std::isfinite(norm)) {
    throw Error(
        "step {}: the critic's gradient is not finite; lower ppo.critic_optimizer.learning_rate",
        policy.step);
  }
  optimizer_.step(policy.context,
                  {++updates_, schedule_(policy.step - 1), train::clip_gradients(run_, norm)});
}

NamedTensors Critic::tensors() const {
  NamedTensors all;
  for (const model::Parameter& parameter : trained_)
    all[kWeights + parameter.name] = parameter.value;
  for (const auto& [name, tensor] : optimizer_.state()) all[kState + name] = tensor;
  return all;
}

void Critic::save(train::CallbackState& state) const {
  state.values["critic_updates"] = updates_;
  state.tensors.merge(tensors());
}

void Critic::load(const train::CallbackState& state) {
  const at::NoGradGuard no_graph;
  updates_ = state.values.at("critic_updates");
  for (const auto& [name, tensor] : tensors()) {
    const auto saved = state.tensors.find(name);
    if (saved == state.tensors.end() || saved->second.sizes() != tensor.sizes())
      throw InputError("the newest checkpoint lacks {}; remove it to resume from the one before",
                       name);
    tensor.copy_(saved->second);
  }
  run_.context.backend->flush();
}

}  // namespace hone::tasks
