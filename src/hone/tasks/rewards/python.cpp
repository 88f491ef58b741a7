#include "hone/base/hash.h"
#include "hone/base/python_command.h"
#include "hone/base/worker.h"
#include "hone/config/dotenv.h"
#include "hone/config/load.h"
#include "hone/tasks/rewards/reward.h"

namespace hone::tasks {

namespace {

constexpr const char* kWorkerSource =
#include "hone/tasks/rewards/worker.py.inc"
    ;

// One file's process, started again if a call has lost it.
class RewardFile {
 public:
  RewardFile(const config::Reward& keys, const RewardSetup& setup)
      : keys_(keys), section_(setup.section()) {
    const config::Config& config = setup.config;
    python_ = setup.are_metrics ? config.eval.python : config.reinforcement()->python;
    path = keys.python_file();
    wanted = keys.name.substr(std::min(path.size() + 1, keys.name.size()));
    Json settings = config::to_json(config).at(section_);
    settings.update({{"seed", config.seed}, {"steps", config.train.steps.value_or(0)}});
    setup_ = dump_json({{"file", path}, {"function", wanted}, {"settings", settings}});
  }

  // Returns the names of the file's rewards.
  Json start() {
    // Importing a large library may take longer than any call should.
    constexpr double kLeastSecondsToLoad = 120;
    try {
      worker_.emplace(python_command(python_, kWorkerSource),
                      config::dotenv_variables_named_in(
                          fs::is_regular_file(path) ? read_file(path) : "", path));
    } catch (const InputError& error) {
      throw InputError("{}; install Python, or name it with {}.python", error.what(), section_);
    }
    return ask(setup_, std::max(keys_.timeout, kLeastSecondsToLoad));
  }

  std::vector<Score> score(const std::string& function, std::span<const Sample> samples,
                           int64_t step) {
    if (!worker_) start();
    Json request = describe_samples(samples, keys_, step);
    request["function"] = function;
    return read_scores(ask(dump_json(request), keys_.timeout), samples.size());
  }

  // The file and the user's modules that it has imported.
  Json checksums() {
    if (!worker_) start();
    Json files = {{"", hash_content(MappedFile(path))}};
    for (const Json& name : ask(R"({"imports": true})", keys_.timeout)) {
      const fs::path file = fs::canonical(path).parent_path() / name.get<std::string>();
      files[name.get<std::string>()] = hash_content(MappedFile(file));
    }
    return files;
  }

  std::string path;
  std::string wanted;  // The one function that the config names, if any.

 private:
  Json ask(const std::string& request, double seconds) {
    try {
      const Json answer = parse_json(worker_->ask(request, seconds), "the worker's answer");
      if (!answer.contains("error")) return answer.at("result");
      throw RewardFailure("{}", answer["error"].get<std::string>());
    } catch (const Worker::Lost& lost) {
      worker_.reset();
      throw RewardFailure("{}; correct the file, or raise the reward's `timeout`", lost.what());
    }
  }

  config::Reward keys_;
  const char* section_;
  std::string python_;
  std::string setup_;
  std::optional<Worker> worker_;
};

class PythonReward final : public Reward {
 public:
  PythonReward(std::shared_ptr<RewardFile> file, const std::string& function)
      : Reward(function, fmt::format("{}: {}", file->path, function)),
        file_(std::move(file)),
        function_(function) {}

  std::vector<Score> score(std::span<const Sample> samples, int64_t step) override {
    return file_->score(function_, samples, step);
  }

  bool can_single_out() const override { return true; }
  Json files() override { return file_->checksums(); }

 private:
  std::shared_ptr<RewardFile> file_;
  std::string function_;
};

}  // namespace

std::vector<std::unique_ptr<Reward>> make_python_rewards(const config::Reward& keys,
                                                         const RewardSetup& setup) {
  const auto file = std::make_shared<RewardFile>(keys, setup);
  if (!fs::is_regular_file(file->path))
    throw InputError("{}: no such file; check the path", file->path);
  std::vector<std::unique_ptr<Reward>> rewards;
  try {
    for (const Json& function : file->start())
      rewards.push_back(std::make_unique<PythonReward>(file, function));
  } catch (const RewardFailure& failure) {
    throw InputError("{}: {}", file->path, failure.what());
  }
  if (!rewards.empty()) return rewards;
  if (!file->wanted.empty())
    throw InputError("{}: has no function `{}`; check the name", file->path, file->wanted);
  throw InputError("{}: has no reward; define a function of `completions`, or `compute_score`",
                   file->path);
}

}  // namespace hone::tasks
