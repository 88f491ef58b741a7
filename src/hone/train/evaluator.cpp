#include "hone/train/evaluator.h"

#include <glob.h>

#include <cstring>

#include "hone/backends/runtime.h"
#include "hone/base/log.h"
#include "hone/base/os/calls.h"
#include "hone/config/inputs.h"
#include "hone/config/load.h"
#include "hone/data/splits.h"
#include "hone/formats/initial.h"
#include "hone/hub/hub.h"
#include "hone/hub/runs.h"
#include "hone/plan/hosts.h"
#include "hone/plan/resources.h"
#include "hone/train/inputs.h"
#include "hone/train/resume.h"

namespace hone::train {
namespace {

constexpr const char* kUntrained = "base";

std::vector<std::string> folders_matching(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> folders;
  if (glob(pattern.c_str(), GLOB_BRACE | GLOB_TILDE, nullptr, &found) == 0) {
    folders.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  std::erase_if(folders, [](const std::string& path) { return !fs::is_directory(path); });
  std::ranges::sort(folders, os::counts_before);
  return folders;
}

std::string literally(const fs::path& path) {
  std::string pattern;
  for (const char c : path.string()) {
    if (std::strchr("*?[]{}\\", c) != nullptr) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

std::vector<std::string> expand(const std::string& pattern, const hub::RunLayout& run) {
  if (pattern == kUntrained) return {kUntrained};
  for (const std::string& place :
       {literally(run.checkpoints()) + "/", std::string(), literally(run.root) + "/"}) {
    if (pattern.starts_with('/') && !place.empty()) continue;
    if (auto folders = folders_matching(place + pattern); !folders.empty()) return folders;
  }
  throw InputError(
      "--checkpoint: `{}` matches no folder here, in {} or in its checkpoints; try 'step-*'",
      pattern, run.root.string());
}

// The run's own, with which its checkpoints were trained.
std::optional<text::Tokenizer> tokenizer_for(const config::Config& config,
                                             const std::string& source) {
  const auto folder = source == kUntrained ? std::nullopt : hub::find_tokenizer(source);
  return folder ? data::load_run_tokenizer(*folder) : data::load_tokenizer(config);
}

// Rows and the model before training are as the run had them.
config::Config config_of_run(const config::Config& config, std::span<const std::string> sources) {
  std::optional<Resume> run = peek_at_run(hub::open_run(config.output_dir));
  if (!run) return config;
  config::Config settled = with_saved_defaults(config, *run);
  return pin_model_source(std::move(settled), run->progress,
                          std::ranges::count(sources, kUntrained) > 0);
}

// A fraction of other rows, or one that another seed chooses, has rows that the run learned.
void check_held_out_rows(const config::Config& config, const std::string& source,
                         const Task& task) {
  if (config.data.eval_fraction == 0 || config.checkpoint.allows_change("data") ||
      source == kUntrained) {
    return;
  }
  const fs::path root = hub::open_run(config.output_dir);
  const std::optional<Resume> run = peek_at_run(root);
  // The rows of an older format's run may differ only because hone reads them otherwise.
  if (!run || !run->progress.written_keys || run->progress.data_fingerprint == task.fingerprint())
    return;
  if (*fs::relative(source, root).begin() == "..") return;
  throw InputError(
      "data.eval_fraction: the rows or their split are not those of the run in {}, so it may have "
      "been trained on the held-out ones; undo the change, or set data.eval_fraction=0 and name "
      "new rows in data.eval",
      config.output_dir);
}

class Evaluator {
 public:
  Evaluator(const config::Config& config, const TaskFactory& make_task)
      : config_(config), make_task_(make_task), budget_(plan::Budget::of(config)) {
    backends::start_runtime(budget_.threads);
    if (const int hosts = backends::uses_tpus(config) ? plan::find_hosts(config).count : 1;
        hosts > 1) {
      throw InputError(
          "device: an evaluation runs on one host, and these TPUs have {}; use a smaller slice, "
          "device=cpu, or train.eval_every",
          hosts);
    }
    backend_ = &backends::open(config, 0);
    budget_.move_to_xla(config);
  }

  Evaluation evaluate(const std::string& source) {
    const auto identity = [](const auto& tokenizer) {
      return tokenizer ? tokenizer->fingerprint() : "";
    };
    if (auto next = tokenizer_for(config_, source); identity(next) != identity(tokenizer_)) {
      task_.reset();
      tokenizer_ = std::move(next);
    }
    const text::Tokenizer* tokenizer = tokenizer_ ? &*tokenizer_ : nullptr;
    const auto content =
        backend_->device().is_cpu() ? formats::Content::kWeights : formats::Content::kDeferred;
    model::Model model = source == kUntrained
                             ? formats::initial_model(config_, tokenizer, content)
                             : formats::load(source, content, config_.model.source.value_or(""));
    const model::Architecture& architecture = model.decoder.architecture();
    const std::pair limits{architecture.vocab_size, architecture.max_positions};
    const TaskSetup setup{config_,
                          architecture,
                          tokenizer,
                          budget_.threads,
                          /*evaluation_only=*/true,
                          parallel::Mesh::alone(),
                          *backend_};
    if (!task_ || limits != limits_) {
      task_ = make_task_(setup);
      limits_ = limits;
    }
    check_held_out_rows(config_, source, *task_);
    const plan::Resources resources = plan::plan_resources(
        config_, model, {.task_bytes = task_->memory(model)}, task_->longest_row(), budget_);
    setup.place(model.decoder);
    return task_->evaluate(make_runner(config_, *backend_, model, resources));
  }

 private:
  const config::Config& config_;
  const TaskFactory& make_task_;
  plan::Budget budget_;
  const ops::Backend* backend_;
  // The data is read again only for a model that would see it differently.
  std::optional<text::Tokenizer> tokenizer_;
  std::pair<int64_t, int64_t> limits_;
  std::unique_ptr<Task> task_;
};

}  // namespace

config::Config config_of_folder(const std::string& folder, std::span<const std::string> overrides) {
  const hub::RunLayout run{hub::open_run(folder)};
  if (!hub::is_run(run.root) || !fs::exists(run.config()))
    throw InputError(
        "{}: is no run's folder; name an output_dir or a config, and a model with --checkpoint",
        folder);
  config::Config saved = config::load_resolved(run.config());
  config::Config config = config::load(run.config(), overrides);
  config.output_dir = folder;
  fs::path start = fs::canonical(run.root);
  for (const fs::path& part : (fs::path(saved.output_dir) / "").lexically_normal().parent_path())
    start = part == "." ? start : start.parent_path();
  const std::vector<config::Input> of_run = config::inputs_of(saved);
  for (const config::Input& input : config::inputs_of(config)) {
    const auto is_it = [&](const config::Input& it) { return *it.text == *input.text; };
    const std::string path = input.path();
    const fs::path there = start / path;
    const bool is_there =
        fs::exists(path.find_first_of("*?[{") == std::string::npos ? there : there.parent_path());
    if (std::ranges::any_of(of_run, is_it) && is_there && !fs::equivalent(start, "."))
      *input.text = there.string() + input.suffix;
  }
  return config;
}

std::vector<std::string> select_models(const config::Config& config,
                                       std::span<const std::string> patterns) {
  if (config.data.eval.empty() && config.data.eval_fraction == 0) {
    throw InputError("data.eval: there is nothing to evaluate on; set it or data.eval_fraction");
  }
  const hub::RunLayout run{hub::open_run(config.output_dir)};
  std::vector<std::string> models;
  for (const std::string& pattern : patterns) {
    for (std::string& folder : expand(pattern, run)) models.push_back(std::move(folder));
  }
  if (!models.empty()) return models;
  for (const int64_t step : run.saved_steps()) models.push_back(run.checkpoint(step).string());
  if (models.empty() && fs::exists(run.final_model())) models.push_back(run.final_model().string());
  if (models.empty()) {
    log::info("{} has no checkpoint; evaluating the model before training", run.root.string());
    return {kUntrained};
  }
  if (config.eval.metrics.empty()) return models;
  if (fs::exists(run.best_model())) models.insert(models.begin(), run.best_model().string());
  models.insert(models.begin(), kUntrained);
  return models;
}

std::vector<ModelScores> evaluate_models(const config::Config& config,
                                         std::span<const std::string> sources,
                                         const TaskFactory& make_task) {
  const config::Config settled = config_of_run(config, sources);
  Evaluator evaluator(settled, make_task);
  std::vector<ModelScores> scores;
  for (size_t i = 0; i < sources.size(); ++i) {
    abandon_step_if_stopped();
    const std::string& source = sources[i];
    log::show_bar("evaluating", static_cast<double>(i) / sources.size(), source);
    try {
      ModelScores own{.source = source};
      backends::advise_on_memory([&] { own.evaluation = evaluator.evaluate(source); },
                                 [] { return "a lower train.micro_batch_tokens, or device=cpu"; });
      if (hub::is_checkpoint(source))
        own.step = formats::read_manifest(source).at("step").get<int64_t>();
      scores.push_back(std::move(own));
    } catch (const formats::DamagedCheckpoint& damage) {
      log::warn("skipping a damaged checkpoint: {}", damage.what());
    }
  }
  log::clear_bar();
  if (scores.empty())
    throw InputError("every checkpoint is damaged; name another with --checkpoint");
  return scores;
}

Json table_of(std::span<const ModelScores> scores) {
  Json rows = Json::array();
  for (const auto& [source, step, evaluation] : scores) {
    for (const auto& [set, metrics] : evaluation.sets) {
      Json row = {{"checkpoint", source}, {"step", step ? Json(*step) : Json()}, {"set", set}};
      for (const auto& [name, value] : metrics.entries()) row[name] = value;
      rows.push_back(std::move(row));
    }
  }
  return rows;
}

}  // namespace hone::train
