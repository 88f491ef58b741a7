#include "hone/report/model_card.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "hone/config/inputs.h"
#include "hone/config/load.h"
#include "hone/hub/hub.h"
#include "hone/hub/runs.h"
#include "hone/report/step_log.h"

namespace hone::report {
namespace {

// The run that a model is from, and the step at which it was saved.
struct Provenance {
  hub::RunLayout run;
  std::optional<int64_t> step;  // Nothing for the last.
};

std::optional<Provenance> provenance_of(const std::string& source) {
  std::error_code ignored;
  if (fs::is_regular_file(source, ignored)) return std::nullopt;
  const fs::path path = fs::canonical(hub::fetch(source, hub::Need::kConfig));
  const hub::RunLayout parent{path.parent_path()};
  if (const hub::RunLayout run{path}; hub::is_run(path)) {
    if (fs::exists(run.final_model()) || run.saved_steps().empty()) return {{run}};
    return {{run, run.saved_steps().back()}};
  }
  if (hub::is_checkpoint(path) && hub::is_run(parent.root.parent_path()))
    return {{{parent.root.parent_path()}, hub::step_of(path.filename())}};
  if (!hub::is_run(parent.root)) return std::nullopt;
  if (path == parent.best_model())
    return {{parent, read_json_object(path / "score.json").at("step")}};
  return path == parent.final_model() ? std::optional<Provenance>({parent}) : std::nullopt;
}

// Markdown shows it as it is, also in a table.
std::string as_code(std::string text) {
  std::ranges::replace_if(
      text, [](char c) { return c == '`' || c == '|' || static_cast<uint8_t>(c) < ' '; }, ' ');
  return "`" + text + "`";
}

std::string fenced(const std::string& yaml) {
  std::string fence = "```";
  while (yaml.find(fence) != std::string::npos) fence += '`';
  return fmt::format("{0}yaml\n{1}{0}\n", fence, yaml);
}

bool is_hub_id(const std::string& source) {
  std::error_code ignored;
  return std::ranges::count(source, '/') == 1 && !source.starts_with('/') &&
         !source.starts_with('.') && !fs::exists(source, ignored);
}

std::string without_folders(const std::string& source) {
  if (source.starts_with("hf://")) return source;
  return (fs::path(source) / "").parent_path().filename().string();
}

// What decides the result, without what tells of the user's machines.
config::Config public_part(config::Config config) {
  config.job.reset();
  config.loggers.clear();
  config.callbacks.clear();
  config.output_dir = "runs/" + without_folders(config.output_dir);
  for (const config::Input& input : config::inputs_of(config)) {
    if (input.kind != config::Input::Kind::kModel || !is_hub_id(*input.text))
      *input.text = without_folders(*input.text);
  }
  const auto hide_places = [](std::string& python, std::vector<config::Reward>& rewards) {
    python = without_folders(python);
    for (config::Reward& reward : rewards) {
      if (reward.is_http()) reward.name = "https://REDACTED";
    }
  };
  hide_places(config.eval.python, config.eval.metrics);
  if (config::Reinforcement* keys = config.reinforcement()) {
    hide_places(keys->python, keys->rewards);
    if (keys->environment) keys->environment = {"REDACTED"};  // Its arguments may hold anything.
  }
  return config;
}

std::string front_matter(const Export& exported, const std::string& base,
                         const config::Config* config) {
  const char* library = exported.is_adapter ? "peft" : "transformers";
  Json keys = {{"library_name", exported.format == "gguf" ? "gguf" : library},
               {"pipeline_tag", exported.is_classifier ? "text-classification" : "text-generation"},
               {"tags", {"hone"}}};
  if (is_hub_id(base)) keys["base_model"] = base.substr(0, base.find('@'));
  constexpr std::string_view kDatasets = "hf://datasets/";
  for (size_t i = 0; config != nullptr && i < config->data.train.size(); ++i) {
    const std::string& path = config->data.train[i].path;
    if (!path.starts_with(kDatasets)) continue;
    const std::string id = path.substr(kDatasets.size());
    keys["datasets"].push_back(id.substr(0, id.find_first_of("/@:?", id.find('/') + 1)));
  }
  std::string text = "---\n";
  for (const auto& [key, value] : keys.items())
    text += fmt::format("{}: {}\n", key, dump_json(value));
  return text + "---\n";
}

std::string data_section(const config::Data& data) {
  config::Names trained;
  config::Names evaluated;
  for (const config::Source& source : data.train) trained.push_back(as_code(source.path));
  for (const auto& [set, paths] : data.eval)
    std::ranges::transform(paths, std::back_inserter(evaluated), as_code);
  if (data.eval_fraction > 0)
    evaluated.push_back(fmt::format("a held-out {:g}% of those rows", 100 * data.eval_fraction));
  std::string text = fmt::format("\n## Data\n\nIt was trained on {}.", fmt::join(trained, ", "));
  if (!evaluated.empty())
    text += fmt::format(" It was evaluated on {}.", fmt::join(evaluated, ", "));
  return text + "\n";
}

std::string scores_section(const Provenance& from, const Export& exported) {
  Json last = Json::object();
  if (fs::exists(from.run.metrics())) {
    read_step_log(from.run.metrics(), [&](int64_t step, const Json& row) {
      if (step == from.step.value_or(step)) last = row;
    });
  }
  const auto figure = [&](const std::string& name) {
    return last.value(name, Json()).is_number() ? fmt::format("{:.4g}", last[name].get<double>())
                                                : "";
  };
  std::string rows;
  for (const auto& [name, value] : last.items()) {
    if (!name.starts_with("eval_") || name.ends_with("/low") || name.ends_with("/high") ||
        name.ends_with("/base"))
      continue;
    const bool counts_tokens = name.ends_with("accuracy") && last.contains("eval_perplexity") &&
                               !last.contains(name + "/low");
    const std::string low = figure(name + "/low");
    rows += fmt::format("| {}{} | {} | {} | {} |\n", as_code(name.substr(5)),
                        counts_tokens ? ", the share of tokens" : "", figure(name),
                        low.empty() ? "" : low + " to " + figure(name + "/high"),
                        figure(name + "/base"));
  }
  if (rows.empty()) return "\n## Scores\n\nThese weights were not evaluated.\n";
  return fmt::format(
      "\n## Scores\n\nThese are from the held-out rows at step {}{}.\n\n| metric | value | 95% "
      "interval | base model |\n| --- | ---: | --- | ---: |\n{}",
      last["step"].get<int64_t>(),
      exported.type.starts_with('q') ? ", before the weights were quantised" : "", rows);
}

}  // namespace

std::string model_card(const Export& exported) {
  const std::optional<Provenance> from = provenance_of(exported.source);
  std::optional<config::Config> config;
  if (from && fs::exists(from->run.config()))
    config = public_part(config::load_resolved(from->run.config()));
  std::string base = config ? config->model.source.value_or("") : exported.base;
  if (!is_hub_id(base) && !base.empty()) base = without_folders(base);

  std::string card = front_matter(exported, base, config ? &*config : nullptr);
  card += fmt::format("\n# {}\n\nThis is {}", as_code(exported.name),
                      exported.is_adapter ? "a LoRA adapter" : "a language model");
  if (exported.format == "gguf")
    card += fmt::format(" in GGUF, of the type {}", exported.type.empty() ? "f16" : exported.type);
  card += config ? fmt::format(". hone trained it with `task: {}`", config->task)
                 : ". hone converted it";
  card += base.empty() ? ".\n" : fmt::format(", from {}, whose licence applies.\n", as_code(base));
  if (!config) return card;
  return card + data_section(config->data) + scores_section(*from, exported) + "\n## Config\n\n" +
         fenced(config::to_yaml(*config));
}

}  // namespace hone::report
