#include "hone/tasks/plan.h"

#include "hone/base/strings.h"
#include "hone/cli/commands.h"
#include "hone/config/load.h"

namespace hone::cli {
namespace {

// As comments, so that the whole output is still a config.
void print_figures(const Json& plan) {
  const Json& counts = plan["parameters"];
  fmt::print("\n# parameters: {} in all, {} trainable ({:.2f}%)\n", format_count(counts["total"]),
             format_count(counts["trainable"]),
             100 * counts["trainable"].get<double>() / counts["total"].get<double>());
  fmt::print("# compute: {:.3g} GFLOP a token in rows of {}, in {} on {} threads\n",
             plan["flops_per_token"].get<double>() / 1e9, plan["max_length"].get<int64_t>(),
             plan["precision"].get<std::string>(), plan["threads"].get<int>());
  if (plan["processes"] > 1) {
    fmt::print("# processes: {}; threads and memory are each one's\n",
               plan["processes"].get<int>());
  }
  fmt::print("# memory, estimated for micro-batches of {} tokens and {} recomputed layers:\n",
             plan["micro_batch_tokens"].get<int64_t>(), plan["recomputed_layers"].get<int64_t>());
  for (const auto& [part, bytes] : plan["memory"].items()) {
    if (bytes > 0) fmt::print("#   {:<16}{:>12}\n", part, format_bytes(bytes));
  }
  for (const Json& note : plan["notes"]) fmt::print("# note: {}\n", note.get<std::string>());
}

}  // namespace

void hone_plan(const PlanArguments& arguments) {
  const config::Config config = config::load(arguments.config.file, arguments.config.overrides);
  const Json plan = tasks::make_plan(config);
  if (arguments.json) {
    fmt::print("{}\n", dump_json(plan, 2));
    return;
  }
  fmt::print("{}", config::to_yaml(config));
  print_figures(plan);
}

}  // namespace hone::cli
