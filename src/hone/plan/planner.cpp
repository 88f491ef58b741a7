#include "hone/plan/planner.h"

#include <numeric>

#include "hone/backends/runtime.h"
#include "hone/base/os/machine.h"
#include "hone/config/load.h"
#include "hone/config/xla_rules.h"
#include "hone/data/splits.h"
#include "hone/formats/initial.h"
#include "hone/model/adaptation.h"
#include "hone/model/cost.h"
#include "hone/model/sharding.h"
#include "hone/plan/fit.h"
#include "hone/plan/forecast.h"
#include "hone/plan/hosts.h"
#include "hone/plan/notes.h"

namespace hone::plan {
namespace {

// Only new tokens and an architecture without a vocabulary need the tokenizer,
// which may be costly to make.
std::optional<text::Tokenizer> tokenizer_for_shapes(const config::Config& config) {
  const auto& typed = config.model.architecture;
  const bool is_sized =
      !typed || parse_json(typed->text, "model.architecture").contains("vocab_size");
  if (is_sized && config.tokenizer.special_tokens.empty() &&
      config.tokenizer.train_template_tokens != true)
    return {};
  return data::configured_tokenizer(config);
}

// A shared A is stored once for each of its modules.
int64_t count_adapters(const model::Decoder& decoder, const config::Model& config) {
  const config::Names shared = config.lora ? config.lora->shared_a : config::Names();
  int64_t count = 0;
  for (const auto& [name, value, role] : decoder.parameters()) {
    const auto is_its = [&](const std::string& module) {
      return name.find("." + module + ".lora_A") != std::string::npos;
    };
    const bool is_copy = !shared.empty() && std::any_of(shared.begin() + 1, shared.end(), is_its);
    if (is_adaptation(decoder, {name, value, role}) && !is_copy) count += value.numel();
  }
  return count;
}

Json json_of(const parallel::Shape& mesh) {
  return {{"dp", mesh.dp}, {"fsdp", mesh.fsdp}, {"ep", mesh.ep}, {"tp", mesh.tp}};
}

Json json_of(const Resources& resources) {
  const Memory& memory = resources.memory;
  return {{"weights", memory.weights},
          {"gradients", memory.gradients},
          {"optimizer", memory.optimizer},
          {"activations", memory.activations},
          {"gathered", memory.gathered},
          {"packed_weights", memory.packed_weights},
          {"checkpoint_copy", memory.checkpoint_copy},
          {"task", memory.task},
          {"program", memory.program},
          {"total", memory.total()},
          {"limit", resources.memory_limit}};
}

std::vector<int> divisors_of(int64_t number) {
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// The run on one mesh.
struct Layout {
  Budget budget;
  Resources resources;
  std::optional<Forecast> step;

  bool fits() const { return resources.memory.total() <= resources.memory_limit; }
};

class Planner {
 public:
  Planner(const config::Config& config, const FindNeeds& find_needs,
          const std::optional<config::Accelerators>& on)
      : config_(config), on_(on), model_(shapes_of(config)), needs_(find_needs(config, model_)) {
    const model::Architecture& a = model_.decoder.architecture();
    length_ = data::resolve_max_length(config, {a.vocab_size, a.max_positions});
    // A plan reads no data, and few rows come near the positions of a recent model.
    constexpr int64_t kAssumedLength = 2048;
    if (!config.data.max_length) length_ = std::min(length_, kAssumedLength);
    if (on) speeds_ = Speeds::of(*on);
  }

  Json plan(const parallel::Shape& given) {
    model::check_mesh_of_run(model_.decoder.architecture(), given);
    if (!on_) speeds_ = Speeds::here(lay_out(given).resources);
    const int devices = on_ ? static_cast<int>(on_->count) : given.size();
    const std::vector<Layout> all = layouts_of(devices);
    const Layout layout = given.size() == devices ? lay_out(given) : all.front();
    const Resources& resources = layout.resources;
    const parallel::Shape& mesh = layout.budget.mesh;
    Json notes = notes_on(model_, resources);
    std::optional<std::string> obstacle = needs_.obstacle;
    if (!obstacle && resources.is_compiled) obstacle = config::find_key_idle_under_xla(config_);
    if (obstacle) notes.push_back("it cannot start: " + *obstacle);
    if (const auto idle = config::note_on_idle_lanes(config_, mesh.portions());
        idle && resources.is_compiled)
      notes.push_back(*idle);
    if (resources.is_compiled && !on_) {
      notes.push_back(
          "XLA runs the whole mesh in one process, and these figures are those of as many CPU "
          "processes; --compile gives XLA's own memory");
    }
    if (given.size() != devices) {
      notes.push_back(
          fmt::format("the config's mesh does not have {} devices, so this plan uses {}", devices,
                      mesh.text()));
    }
    if (const auto misfit = find_misfit(config_, model_, needs_.workload, layout.budget))
      notes.push_back("it does not fit: " + *misfit);

    Json plan = {{"config", config::to_json(config_)}};
    plan.update(counts());
    plan.update({{"max_length", length_},
                 {"flops_per_token", model::Flops(model_.decoder).per_token_in_rows_of(length_)},
                 {"device", resources.gpu.empty() ? "cpu" : resources.gpu},
                 {"precision", config::name_of(resources.precision)},
                 {"mesh", json_of(mesh)},
                 {"processes", mesh.size()},
                 {"threads", resources.threads},
                 {"micro_batch_tokens", resources.micro_batch_tokens},
                 {"recomputed_layers", resources.recomputed_layers},
                 {"memory", json_of(resources)},
                 {"memory_bytes", resources.memory.total()},
                 {"fits", layout.fits()},
                 {"time", time_of(layout)},
                 {"meshes", fitting(all)},
                 {"notes", notes}});
    const bool may_use_int8 =
        resources.gpu.empty() && !resources.is_compiled && model_.decoder.quantization.is_none();
    plan["int8_speedup"] = may_use_int8 ? Json(int8_speedup(model_.decoder)) : Json();
    return plan;
  }

 private:
  Json counts() const {
    const auto [stored, trained] = model::count_parameters(model_.decoder);
    const int64_t adapters = count_adapters(model_.decoder, config_.model);
    const int64_t stored_adapters = count_adapters(model_.decoder, {});
    return {{"parameters", stored - stored_adapters},
            {"adapter_parameters", adapters},
            {"trainable_parameters", trained - (stored_adapters - adapters)}};
  }

  Budget budget_for(const parallel::Shape& mesh) const {
    if (on_) {
      const auto& gib = config_.train.memory_gib;
      const int64_t memory = gib ? static_cast<int64_t>(*gib * 0x1p30) : on_->memory;
      return {mesh,
              1,
              memory,
              backends::cuda::Card{on_->kind, memory, /*has_bf16=*/true},
              on_->is_tpu || backends::uses_xla(config_),
              on_->is_tpu ? std::optional<int64_t>(0) : std::nullopt};
    }
    const int here = mesh.size() / parallel::Hosts::from_environment().count;
    const parallel::LocalRank& machine = parallel::Mesh::alone().local_rank();
    return Budget::of(config_, mesh, {0, std::max(machine.cores / here, 1), machine.memory / here});
  }

  Layout lay_out(const parallel::Shape& mesh) const {
    Layout layout{budget_for(mesh)};
    layout.resources = plan_resources(config_, model_, needs_.workload, length_, layout.budget);
    if (speeds_)
      layout.step = forecast_step(config_, model_, length_, mesh, layout.resources, *speeds_);
    return layout;
  }

  // Those that fit first, the fastest of them leading; then the others, the smallest leading.
  std::vector<Layout> layouts_of(int devices) const {
    std::vector<Layout> all;
    const model::Architecture& a = model_.decoder.architecture();
    for (const int tp : divisors_of(devices)) {
      if (!model::divides(a, tp)) continue;
      for (const int ep : divisors_of(std::gcd(devices / tp, std::max<int64_t>(a.experts, 1)))) {
        for (const int fsdp : divisors_of(devices / tp / ep))
          all.push_back(lay_out({devices / tp / ep / fsdp, fsdp, ep, tp}));
      }
    }
    std::ranges::stable_sort(all, {}, [](const Layout& it) {
      const auto bytes = static_cast<double>(it.resources.memory.total());
      return std::pair{!it.fits(), it.fits() && it.step ? it.step->seconds : bytes};
    });
    return all;
  }

  static Json fitting(const std::vector<Layout>& layouts) {
    Json meshes = Json::array();
    for (const Layout& layout : layouts) {
      if (!layout.fits()) break;
      Json& entry = meshes.emplace_back(json_of(layout.budget.mesh));
      entry["memory_bytes"] = layout.resources.memory.total();
      entry["seconds_per_step"] = layout.step ? Json(layout.step->seconds) : Json();
    }
    return meshes;
  }

  Json time_of(const Layout& layout) const {
    if (!layout.step) return {};
    const auto [tokens, compute, links, seconds] = *layout.step;
    Json assumptions = speeds_->assumptions;
    assumptions.push_back(fmt::format("every row has {} tokens", length_));
    if (config_.task != "sft" && config_.task != "pretrain")
      assumptions.push_back("only training counts, not sampling, a reference model or a teacher");
    const auto& steps = config_.train.steps;
    return {{"tokens_per_step", tokens},
            {"seconds_per_step", seconds},
            {"compute_seconds", compute},
            {"link_seconds", links},
            {"seconds", steps ? Json(seconds * *steps) : Json()},
            {"assumptions", assumptions}};
  }

  const config::Config& config_;
  const std::optional<config::Accelerators>& on_;
  model::Model model_;
  Needs needs_;
  int64_t length_ = 0;
  std::optional<Speeds> speeds_;
};

}  // namespace

model::Model shapes_of(config::Config config) {
  if (config.model.shape) {
    config.model.architecture = std::exchange(config.model.shape, std::nullopt);
    config.model.source.reset();
  }
  const auto tokenizer = tokenizer_for_shapes(config);
  model::Model model =
      formats::initial_model(config, tokenizer ? &*tokenizer : nullptr, formats::Content::kShapes);
  formats::mark_trained(model, config.model);
  return model;
}

Json make_plan(const config::Config& config, const FindNeeds& find_needs,
               const std::optional<config::Accelerators>& on) {
  const int devices = on ? static_cast<int>(on->count) : std::max(backends::count_gpus(config), 1);
  backends::start_runtime(static_cast<int>(config.train.threads.value_or(usable_cores())));
  const auto hosts = on ? parallel::Hosts() : parallel::Hosts::from_environment();
  parallel::Shape mesh = parallel::resolve(config.mesh, hosts, devices);
  // As training on them would take it.
  if (on && on->is_tpu && (mesh.size() == 1 || mesh.size() == devices))
    mesh = parallel::resolve(config.mesh.filling(devices, on->slices), hosts, devices);
  return Planner(config, find_needs, on).plan(mesh);
}

Json make_plan(const config::Loaded& loaded, const FindNeeds& find_needs,
               const std::optional<config::Accelerators>& on) {
  Json plan = make_plan(loaded.runs.at(0), find_needs, on);
  if (loaded.dialect.empty()) return plan;
  plan["dialect"] = loaded.dialect;
  Json notes = loaded.notes;
  for (const Json& note : plan["notes"]) notes.push_back(note);
  for (const std::string& note : loaded.idle_notes()) notes.push_back(note);
  plan["notes"] = notes;
  plan["idle_keys"] = Json::object();
  for (const config::IdleKey& idle : loaded.idle_keys) plan["idle_keys"][idle.key] = idle.reason;
  for (size_t i = 1; i < loaded.runs.size(); ++i)
    plan["later_runs"].push_back(make_plan(loaded.runs[i], find_needs, on));
  return plan;
}

config::FindHardware hardware_for(const std::optional<config::Accelerators>& on) {
  if (!on) return find_hardware;
  return [devices = config::Hardware{on->count, on->name, on->slices, on->is_tpu}](
             const std::string& /*device*/) { return devices; };
}

}  // namespace hone::plan
