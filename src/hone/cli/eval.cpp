#include <cmath>

#include "hone/base/log.h"
#include "hone/cli/commands.h"
#include "hone/config/load.h"
#include "hone/dialects/load.h"
#include "hone/hub/source.h"
#include "hone/tasks/tasks.h"
#include "hone/train/evaluator.h"

namespace hone::cli {
namespace {

// A model may get most tokens right and no answer, so the heading says what is counted.
std::string heading_of(const std::string& name, const Json& row) {
  return name == "accuracy" && row.contains("perplexity") ? "token_accuracy" : name;
}

std::string cell_of(const std::string& name, const Json& row) {
  if (row[name].is_string()) return row[name];
  if (!row.contains(name + "/low")) return fmt::format("{:.4f}", row[name].get<double>());
  if (std::isnan(row[name].get<double>())) return "-";
  return fmt::format("{:.3f} ({:.2f} to {:.2f})", row[name].get<double>(),
                     row[name + "/low"].get<double>(), row[name + "/high"].get<double>());
}

void print_table(const Json& rows) {
  constexpr size_t kNumberWidth = 10;
  std::vector<std::string> lines(rows.size() + 1);
  for (const auto& [name, first] : rows[0].items()) {
    if (name == "step" || name.ends_with("/low") || name.ends_with("/high")) continue;
    std::vector<std::string> cells = {heading_of(name, rows[0])};
    for (const Json& row : rows) cells.push_back(cell_of(name, row));
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    for (size_t i = 0; i < cells.size(); ++i) {
      if (!lines[i].empty()) lines[i] += "  ";
      lines[i] += first.is_string()
                      ? fmt::format("{:<{}}", cells[i], width)
                      : fmt::format("{:>{}}", cells[i], std::max(width, kNumberWidth));
    }
  }
  for (const std::string& line : lines) fmt::print("{}\n", line);
  if (rows[0].contains("perplexity")) {
    log::info(
        "token_accuracy is the share of tokens that the model predicts from the right ones before "
        "them, not the share of right answers");
  }
}

void write_answers(const fs::path& file, std::span<const train::ModelScores> scores) {
  std::string text;
  for (const train::ModelScores& model : scores) {
    for (const Json& answer : model.evaluation.answers) {
      Json line = {{"checkpoint", model.source}};
      line.update(answer);
      text += dump_json(line) + '\n';
    }
  }
  write_file_atomically(file, text);
}

config::Loaded load_config_or_run(const ConfigArguments& arguments) {
  const std::string& name = arguments.file;
  if (hub::is_address(name) || (fs::is_directory(name) && !dialects::is_dialect(name)))
    return {.runs = {train::config_of_folder(name, arguments.overrides)}};
  return dialects::load_all(name, arguments.overrides);
}

}  // namespace

void hone_eval(const EvalArguments& arguments) {
  const config::Loaded loaded = load_config_or_run(arguments.config);
  loaded.log_notes();
  const config::Config& config = loaded.runs.back();
  if (arguments.answers && config.eval.metrics.empty())
    throw InputError(
        "--answers: the model writes none without metrics; add eval.metrics=[exact_match]");
  if (arguments.answers && fs::exists(*arguments.answers))
    throw InputError("--answers: {} exists; name a new file", *arguments.answers);
  const std::vector<std::string> sources = train::select_models(
      config, arguments.checkpoints.empty() ? loaded.checkpoints : arguments.checkpoints);
  const std::vector<train::ModelScores> scores =
      train::evaluate_models(config, sources, tasks::make_task);
  if (arguments.json) {
    fmt::print("{}\n", dump_json(train::table_of(scores), 2));
  } else {
    print_table(train::table_of(scores));
  }
  if (arguments.answers) write_answers(*arguments.answers, scores);
}

}  // namespace hone::cli
