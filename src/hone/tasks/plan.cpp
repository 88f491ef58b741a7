#include "hone/tasks/plan.h"

#include "hone/config/load.h"
#include "hone/data/splits.h"
#include "hone/model/cost.h"
#include "hone/model/initial.h"
#include "hone/model/spread.h"
#include "hone/tasks/tasks.h"
#include "hone/train/callback.h"
#include "hone/train/notes.h"

namespace hone::tasks {
namespace {

// Only new tokens and an architecture without a vocabulary need the tokenizer,
// which may be costly to make.
std::optional<text::Tokenizer> tokenizer_for_shapes(const config::Config& config) {
  const auto& typed = config.model.architecture;
  const bool is_sized =
      !typed || parse_json(typed->text, "model.architecture").contains("vocab_size");
  if (is_sized && config.tokenizer.special_tokens.empty()) return {};
  return data::load_tokenizer(config);
}

}  // namespace

Json make_plan(const config::Config& config) {
  const int gpus = train::count_gpus_apart(config);
  train::start_device(config);
  train::make_callbacks(config);
  const auto tokenizer = tokenizer_for_shapes(config);
  model::Model model =
      model::initial_model(config, tokenizer ? &*tokenizer : nullptr, model::Content::kShapes);
  model::mark_trained(model, config.model);
  const model::Architecture& architecture = model.decoder.architecture();
  const train::Optimizer optimizer(config.optimizer, model.decoder.trained_parameters());
  const int64_t length =
      data::resolve_max_length(config, {architecture.vocab_size, architecture.max_positions});
  const auto hosts = parallel::Hosts::from_environment();
  const parallel::Shape mesh = parallel::resolve(config.mesh, hosts, std::max(gpus, 1));
  model::check_mesh(architecture, mesh);
  const int here = mesh.size() / hosts.count;
  const parallel::Seat& machine = parallel::Mesh::alone().seat();
  const train::Resources resources = train::plan_resources(
      config, model, &optimizer, length, memory_beside(config, model),
      train::Allotment::of(config, mesh,
                           {0, std::max(machine.cores / here, 1), machine.memory / here}));
  const train::Memory& memory = resources.memory;
  const auto [total, trained] = model::count_parameters(model.decoder);
  return {{"config", config::to_json(config)},
          {"parameters", {{"total", total}, {"trainable", trained}, {"frozen", total - trained}}},
          {"max_length", length},
          {"flops_per_token", model::Flops(model.decoder).per_token_in_rows_of(length)},
          {"device", resources.gpu.empty() ? "cpu" : resources.gpu},
          {"precision", config::name_of(resources.precision)},
          {"mesh", {{"dp", mesh.dp}, {"fsdp", mesh.fsdp}, {"tp", mesh.tp}}},
          {"processes", mesh.size()},
          {"threads", resources.threads},
          {"micro_batch_tokens", resources.micro_batch_tokens},
          {"recomputed_layers", resources.recomputed_layers},
          {"memory",
           {{"weights", memory.weights},
            {"gradients", memory.gradients},
            {"optimizer", memory.optimizer},
            {"activations", memory.activations},
            {"gathered", memory.gathered},
            {"packed_weights", memory.packed_weights},
            {"checkpoint_copy", memory.checkpoint_copy},
            {"task", memory.task},
            {"program", memory.program},
            {"total", memory.total()},
            {"limit", resources.memory_limit}}},
          {"notes", train::notes_on(config, model, resources)}};
}

}  // namespace hone::tasks
