#include <cstring>

#include "hone/base/log.h"
#include "hone/cli/commands.h"
#include "hone/config/load.h"
#include "hone/dialects/load.h"
#include "hone/tasks/tasks.h"
#include "hone/train/evaluator.h"

namespace hone::cli {
namespace {

void print_table(const Json& rows) {
  size_t model_width = std::strlen("checkpoint");
  size_t set_width = std::strlen("set");
  for (const Json& row : rows) {
    model_width = std::max(model_width, row["checkpoint"].get<std::string>().size());
    set_width = std::max(set_width, row["set"].get<std::string>().size());
  }
  fmt::print("{:<{}}  {:<{}}", "checkpoint", model_width, "set", set_width);
  // A model may get most tokens right and no answer, so the heading says what is counted.
  const auto heading_of = [&](const std::string& name) {
    return name == "accuracy" && rows[0].contains("perplexity") ? "token_accuracy" : name;
  };
  for (const auto& [name, value] : rows[0].items()) {
    if (value.is_number_float()) fmt::print("  {:>10}", heading_of(name));
  }
  for (const Json& row : rows) {
    fmt::print("\n{:<{}}  {:<{}}", row["checkpoint"].get<std::string>(), model_width,
               row["set"].get<std::string>(), set_width);
    for (const auto& [name, value] : row.items()) {
      const size_t width = std::max<size_t>(heading_of(name).size(), 10);
      if (value.is_number_float()) fmt::print("  {:>{}.4f}", value.get<double>(), width);
    }
  }
  fmt::print("\n");
  if (rows[0].contains("perplexity")) {
    log::info(
        "token_accuracy is the share of tokens that the model predicts from the right ones before "
        "them, not the share of right answers");
  }
}

}  // namespace

void hone_eval(const EvalArguments& arguments) {
  const config::Loaded loaded =
      dialects::load_all(arguments.config.file, arguments.config.overrides);
  loaded.log_notes();
  const config::Config& config = loaded.runs.back();
  const std::vector<std::string> sources = train::select_models(
      config, arguments.checkpoints.empty() ? loaded.checkpoints : arguments.checkpoints);
  const Json rows = train::table_of(train::evaluate_models(config, sources, tasks::make_task));
  if (arguments.json) {
    fmt::print("{}\n", dump_json(rows, 2));
  } else {
    print_table(rows);
  }
}

}  // namespace hone::cli
