#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "hone/base/strings.h"
#include "hone/cli/commands.h"
#include "hone/cli/comments.h"
#include "hone/dialects/load.h"
#include "hone/launch/accelerators.h"
#include "hone/plan/hosts.h"
#include "hone/plan/notes.h"
#include "hone/plan/planner.h"
#include "hone/tasks/tasks.h"
#include "hone/train/compile.h"
#include "hone/train/resume.h"

namespace hone::cli {
namespace {

constexpr size_t kMeshesShown = 8;

std::string span_of(double seconds) {
  if (seconds < 120) return fmt::format("{:.3g} s", seconds);
  if (seconds < 7200) return fmt::format("{:.0f} minutes", seconds / 60);
  if (seconds < 48 * 3600) return fmt::format("{:.1f} hours", seconds / 3600);
  return fmt::format("{:.1f} days", seconds / (24 * 3600));
}

std::string mesh_of(const Json& mesh) {
  const int ep = mesh["ep"];
  return fmt::format("{{dp: {}, fsdp: {}, {}tp: {}}}", mesh["dp"].get<int>(),
                     mesh["fsdp"].get<int>(), ep > 1 ? fmt::format("ep: {}, ", ep) : "",
                     mesh["tp"].get<int>());
}

void print_costs(const Json& plan) {
  const int64_t adapters = plan["adapter_parameters"];
  const int64_t all = plan["parameters"].get<int64_t>() + adapters;
  fmt::print("\n# parameters: {}{}, {} trainable ({:.2f}%)\n", format_count(plan["parameters"]),
             adapters > 0 ? fmt::format(" and {} in adapters", format_count(adapters)) : " in all",
             format_count(plan["trainable_parameters"]),
             100 * plan["trainable_parameters"].get<double>() / all);
  const bool is_cpu = plan["device"] == "cpu";
  fmt::print("# compute: {:.3g} GFLOP a token in rows of {}, in {} on {}\n",
             plan["flops_per_token"].get<double>() / 1e9, plan["max_length"].get<int64_t>(),
             plan["precision"].get<std::string>(),
             is_cpu ? fmt::format("{} threads", plan["threads"].get<int>())
                    : plan["device"].get<std::string>());
  if (plan["processes"] > 1) {
    fmt::print("# processes: {} as {}; {}memory is each one's\n", plan["processes"].get<int>(),
               mesh_of(plan["mesh"]), is_cpu ? "those threads and the " : "");
  }
  fmt::print("# memory, estimated for micro-batches of {} tokens and {} recomputed layers:\n",
             plan["micro_batch_tokens"].get<int64_t>(), plan["recomputed_layers"].get<int64_t>());
  for (const auto& [part, bytes] : plan["memory"].items()) {
    if (bytes > 0) fmt::print("#   {:<16}{:>12}\n", part, format_bytes(bytes));
  }
}

void print_time(const Json& time) {
  if (time.is_null()) {
    fmt::print("# time: name this machine's GPUs for an estimate, as in --on h100:8\n");
    return;
  }
  fmt::print("# time: about {} for a step of {} tokens{}, if\n", span_of(time["seconds_per_step"]),
             format_count(time["tokens_per_step"]),
             time["seconds"].is_null() ? "" : fmt::format(", {} in all", span_of(time["seconds"])));
  for (const Json& line : time["assumptions"]) fmt::print("{}", comment(line, "  ", "    "));
}

void print_meshes(const Json& meshes) {
  fmt::print("# meshes that fit: {}\n", meshes.empty() ? "none" : "the fastest first");
  for (size_t i = 0; i < std::min(meshes.size(), kMeshesShown); ++i) {
    const Json& seconds = meshes[i]["seconds_per_step"];
    fmt::print("#   {:<32}{:>12}{:>14}\n", mesh_of(meshes[i]),
               format_bytes(meshes[i]["memory_bytes"]), seconds.is_null() ? "" : span_of(seconds));
  }
  if (meshes.size() > kMeshesShown)
    fmt::print("#   and {} more, which --json lists\n", meshes.size() - kMeshesShown);
}

// With the values that the plan has settled.
Json compiled(config::Config config, const Json& plan,
              const std::optional<config::Accelerators>& on,
              const std::optional<std::string>& folder) {
  if (std::error_code error; folder && (fs::create_directories(*folder, error), error))
    throw InputError("--emit-stablehlo: {}: {}; name a folder", *folder, error.message());
  config.mesh = {plan["mesh"]["dp"], plan["mesh"]["fsdp"], plan["mesh"]["ep"], plan["mesh"]["tp"]};
  plan::Resources resources{.precision = config.train.precision,
                            .micro_batch_tokens = plan["micro_batch_tokens"]};
  if (resources.precision == config::Precision::kAuto)
    resources.precision =
        plan["precision"] == "bf16" ? config::Precision::kBf16 : config::Precision::kFp32;
  const auto programs = train::compile_step(config, backends::open_compiler(config, on),
                                            plan::shapes_of(config), resources, plan["max_length"]);
  constexpr std::array kNames = {"zeroing", "micro_batch", "update"};
  Json figures = Json::object();
  for (size_t i = 0; i < programs.size(); ++i) {
    const std::string name = kNames.at(i);
    figures[name] = {{"peak_bytes", programs[i].peak_bytes},
                     {"temporary_bytes", programs[i].temporary_bytes}};
    if (!folder) continue;
    write_file_atomically(fs::path(*folder) / (name + ".mlir"), programs[i].text);
  }
  return figures;
}

void print_programs(const Json& plan) {
  fmt::print("# memory of each device, as XLA compiles a step of next-token training for {}:\n",
             plan["compiled_for"].get<std::string>());
  for (const auto& [name, bytes] : plan["programs"].items()) {
    fmt::print("#   {:<16}{:>12}, of which {} is temporary\n", name,
               format_bytes(bytes["peak_bytes"]), format_bytes(bytes["temporary_bytes"]));
  }
}

// The figures are comments, so that the whole output is still a config.
void print_run(const config::Config& config, const Json& plan) {
  fmt::print("{}", config::to_yaml(config));
  print_costs(plan);
  if (plan.contains("programs")) print_programs(plan);
  print_time(plan["time"]);
  if (const auto offer = plan::offer_of_int8(config, plan)) fmt::print("# {}\n", *offer);
  if (plan["processes"] > 1) print_meshes(plan["meshes"]);
  for (const Json& note : plan["notes"]) fmt::print("{}", comment(note, "note: ", "  "));
}

}  // namespace

void hone_plan(const PlanArguments& arguments) {
  std::optional<config::Accelerators> on;
  if (arguments.on) on = launch::find_accelerators(*arguments.on);
  config::Loaded loaded =
      dialects::load_all(arguments.config.file, arguments.config.overrides, plan::hardware_for(on));
  for (config::Config& run : loaded.runs) run = train::as_begun(run);
  if (const auto here = on ? std::nullopt : plan::name_of_tpus_here(loaded.runs[0]))
    on = launch::find_accelerators(*here);
  Json plan = plan::make_plan(loaded, tasks::needs_of, on);
  if (arguments.compile || arguments.stablehlo) {
    plan["programs"] = compiled(loaded.runs[0], plan, on, arguments.stablehlo);
    plan["compiled_for"] = backends::xla_devices().kind;
  }
  if (arguments.json) {
    fmt::print("{}\n", dump_json(plan, 2));
    return;
  }
  print_run(loaded.runs[0], plan);
  for (size_t i = 1; i < loaded.runs.size(); ++i) {
    fmt::print("---\n");
    print_run(loaded.runs[i], plan["later_runs"][i - 1]);
  }
}

}  // namespace hone::cli
