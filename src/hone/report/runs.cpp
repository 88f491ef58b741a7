#include "hone/report/runs.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/config/secrets.h"
#include "hone/config/yaml.h"
#include "hone/hub/hub.h"
#include "hone/hub/runs.h"
#include "hone/hub/source.h"
#include "hone/report/answers.h"
#include "hone/report/metrics.h"
#include "hone/report/samples.h"

namespace hone::report {
namespace {

constexpr size_t kMostRuns = 64;

// A path is empty where the run has no such file.
struct RunFiles {
  fs::path metrics;
  fs::path config;
  fs::path answers;
  std::vector<fs::path> samples;
  std::optional<bool> is_finished;

  void add(const fs::path& file) {
    const hub::RunLayout names;
    if (file.filename() == names.metrics()) metrics = file;
    if (file.filename() == names.config()) config = file;
    if (file.filename() == names.answers()) answers = file;
    if (file.filename() == "completions.jsonl" || file.filename() == "samples.jsonl")
      samples.push_back(file);
  }
};

RunFiles fetch_run_files(std::string address) {
  while (address.ends_with('/')) address.pop_back();
  RunFiles files;
  const auto any = [](const fs::path& /*name*/) { return true; };
  for (const char* pattern : {"/*.jsonl", "/config.yaml"}) {
    for (const hub::DataFile& file : hub::list_data(address + pattern, any))
      files.add(file.fetch());
  }
  return files;
}

RunFiles find_run_files(const std::string& source) {
  if (hub::is_address(source)) return fetch_run_files(source);
  std::error_code error;
  if (fs::is_regular_file(source, error)) {
    if (source.ends_with(".yaml") || source.ends_with(".yml"))
      throw InputError("{}: this is a config; name its output_dir, such as runs/NAME", source);
    return {.metrics = source};
  }
  const fs::directory_iterator entries(source, error);
  if (error) throw InputError("{}: {}; name a run's folder", source, error.message());
  RunFiles files;
  bool holds_runs = false;
  for (const fs::directory_entry& entry : entries) {
    files.add(entry.path());
    holds_runs = holds_runs || fs::exists(hub::RunLayout{entry.path()}.metrics(), error);
  }
  if (files.metrics.empty() && (files.config.empty() || holds_runs)) {
    throw InputError("{}: has no metrics.jsonl; {}", source,
                     holds_runs ? "name the runs in it, as in " + (fs::path(source) / "*").string()
                                : "name a run's output_dir");
  }
  if (!files.config.empty()) files.is_finished = fs::exists(hub::RunLayout{source}.final_model());
  std::ranges::sort(files.samples);
  return files;
}

void flatten(const config::Node& node, const std::string& key, Json& pairs) {
  if (!node.is_map() || node.children.empty()) {
    if (!key.empty()) pairs.push_back(Json::array({key, config::flow_yaml(node)}));
    return;
  }
  for (const config::Node& child : node.children)
    flatten(child, config::join_keys(key, child.key), pairs);
}

Json summarize_run(const std::string& source, const RunFiles& files) {
  Json run = {{"steps", 0}, {"tokens", 0}, {"seconds", 0}, {"curves", Json::array()}};
  if (!files.metrics.empty()) run = summarize_metrics(files.metrics);
  if (run["curves"].empty()) log::warn("{}: no step has been logged yet", source);
  if (files.is_finished) run["finished"] = *files.is_finished;
  // As it is written, so that the config of any release can be shown.
  Json& keys = run["config"] = Json::array();
  if (!files.config.empty()) {
    config::Node written = config::read_yaml_file(files.config);
    config::redact(written);  // Earlier releases wrote the keys in URLs.
    flatten(written, "", keys);
  }
  Json& samples = run["samples"] = Json::array();
  for (const fs::path& file : files.samples)
    samples.emplace_back(select_samples(file))["file"] = file.filename().string();
  return run;
}

// The last parts of the paths, as few as tell them apart. The folders above stay off the page.
std::vector<std::string> short_names(std::span<const std::string> sources) {
  std::vector<std::vector<fs::path>> paths;
  for (const std::string& source : sources) {
    if (source.empty()) throw InputError("a run's name is empty; name its folder");
    const fs::path whole = hub::is_address(source) ? fs::path(source) : fs::absolute(source);
    const fs::path normal = whole.lexically_normal();
    std::vector<fs::path> parts(normal.begin(), normal.end());
    if (parts.back().empty() || parts.back() == hub::RunLayout().metrics()) parts.pop_back();
    std::ranges::reverse(parts);
    if (std::ranges::find(paths, parts) != paths.end())
      throw InputError("{}: this run is named twice; remove one", source);
    paths.push_back(std::move(parts));
  }
  std::vector<std::string> names;
  for (const std::vector<fs::path>& parts : paths) {
    ptrdiff_t shared = 0;
    for (const std::vector<fs::path>& other : paths) {
      if (&other == &parts) continue;
      shared = std::max(shared, std::ranges::mismatch(parts, other).in1 - parts.begin());
    }
    fs::path name;
    for (ptrdiff_t i = std::min(shared, std::ssize(parts) - 1); i >= 0; --i) name /= parts[i];
    names.push_back(name.string());
  }
  return names;
}

}  // namespace

Json summarize_runs(std::span<const std::string> sources) {
  if (sources.size() > kMostRuns)
    throw InputError("{} runs are too many for one page; name up to {}", sources.size(), kMostRuns);
  const std::vector<std::string> names = short_names(sources);
  Json runs = Json::array();
  Answers first;  // The others are compared with the first run that has any.
  for (size_t i = 0; i < sources.size(); ++i) {
    const RunFiles files = find_run_files(sources[i]);
    Json& run = runs.emplace_back(summarize_run(sources[i], files));
    run["name"] = names[i];
    Answers answers = files.answers.empty() ? Answers() : Answers(files.answers);
    run["answers"] = answers.summary();
    if (run["answers"].is_null()) continue;
    run["answers"]["against_first"] = answers.compare(first);
    if (first.is_empty()) first = std::move(answers);
  }
  return runs;
}

}  // namespace hone::report
