#pragma once

#include <nlohmann/json.hpp>

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "hone/base/error.h"
#include "hone/config/config.h"
#include "hone/data/prompts.h"
#include "hone/text/reasoning.h"

namespace hone::train {
struct ModelRunner;
struct TaskSetup;
}  // namespace hone::train

namespace hone::tasks {

struct Sample {
  const data::Prompt* prompt;
  int64_t number;  // Among the prompt's, from 1.
  std::string text;
  std::vector<int32_t> ids;
  const Json* reply = nullptr;  // The right one, where the task learns it from the row.

  // With tools or an environment. `text` is then the last reply's.
  const Json* opening = nullptr;   // The messages that the model was first given,
  const Json* messages = nullptr;  // and all that followed.
  const Json* outcome = nullptr;   // The environment's `reward` and `state` at the end, if any.

  // The prompt and the answer as lists of messages.
  Json asked() const;
  Json answered() const;
};

// What rewards are made from: those of GRPO or PPO, or those of eval.metrics.
struct RewardSetup {
  const config::Config& config;
  const text::Tokenizer* tokenizer = nullptr;
  bool are_metrics = false;
  const train::TaskSetup* task = nullptr;  // A reward model needs it.

  const char* section() const { return are_metrics ? "eval" : config.task.c_str(); }
  // A metric looks past the model's reasoning.
  std::string_view answer_in(const Sample& sample) const {
    return are_metrics ? text::split_reasoning(sample.text).answer : sample.text;
  }
};

using Score = std::optional<double>;  // Nothing where a reward does not apply.

// The message gives the cause, and leaves naming the reward and the sample to the caller.
class RewardFailure : public Error {
 public:
  using Error::Error;

  RewardFailure of(size_t index) const {
    RewardFailure located = *this;
    located.sample = index;
    return located;
  }

  std::optional<size_t> sample;  // Its index, if it is known.
};

class Reward {
 public:
  Reward(std::string metric, std::string place)
      : name(std::move(metric)), origin(std::move(place)) {}
  Reward(const Reward&) = delete;
  Reward& operator=(const Reward&) = delete;
  virtual ~Reward() = default;

  // For one that runs a model: every process calls this before any calls score() on the samples.
  virtual void run_model(const train::ModelRunner& /*runner*/,
                         std::span<const Sample> /*samples*/) {}
  // One for each sample. `step` is the number of steps done.
  virtual std::vector<Score> score(std::span<const Sample> samples, int64_t step) = 0;
  virtual double full_marks() const { return 1; }
  // Whether trying samples one by one can tell which made a call fail.
  virtual bool can_single_out() const { return false; }
  // The checksums of its code, as Task::reward_files() has them.
  virtual Json files() { return Json::object(); }

  std::string name;    // In metrics.
  std::string origin;  // In messages: a file and a function, or a URL.
};

// Each throws an InputError for a setting that cannot work.
std::unique_ptr<Reward> make_built_in(const config::Reward& keys, const RewardSetup& setup);
std::unique_ptr<Reward> make_schema_reward(const config::Reward& keys, const RewardSetup& setup);
std::unique_ptr<Reward> make_http_reward(const config::Reward& keys);
std::unique_ptr<Reward> make_model_reward(const config::Reward& keys, const RewardSetup& setup);
// One for each function of the file.
std::vector<std::unique_ptr<Reward>> make_python_rewards(const config::Reward& keys,
                                                         const RewardSetup& setup);

// Rewards that the calling program computes itself. While one of these exists, a task that this
// thread makes offers it each of its rewards and of eval.metrics first.
class SuppliedRewards {
 public:
  // Null for an entry that is not the program's own.
  using Factory = std::function<std::unique_ptr<Reward>(const config::Reward&)>;

  explicit SuppliedRewards(Factory factory);
  SuppliedRewards(const SuppliedRewards&) = delete;
  SuppliedRewards& operator=(const SuppliedRewards&) = delete;
  ~SuppliedRewards();

  // One reward, or none.
  static std::vector<std::unique_ptr<Reward>> find(const config::Reward& keys);

 private:
  Factory outer_;
};

// What Python and HTTP rewards are sent: lists of prompts, completions, ids and rows.
Json describe_samples(std::span<const Sample> samples, const config::Reward& keys, int64_t step);
// From a list of numbers and nulls. A string in it is what was returned in place of one.
std::vector<Score> read_scores(const Json& list, size_t count);

}  // namespace hone::tasks
