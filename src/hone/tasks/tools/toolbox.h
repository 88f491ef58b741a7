#pragma once

#include "hone/data/settings.h"
#include "hone/tasks/rl/episode.h"
#include "hone/tasks/tools/pool.h"
#include "hone/text/turn_encoder.h"
#include "hone/train/task.h"

namespace hone::tasks {

// How a sample begins.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Opening {
  Json messages;
  Json tools;      // Those that are offered, or null.
  Json variables;  // Of the chat template.
  std::vector<int32_t> tokens;

  text::ChatOptions options() const { return {.tools = &tools, .variables = &variables}; }
};

// A run's tools and its environment.
class Toolbox {
 public:
  // Files that do not load, and a template that does not suit them, are InputErrors.
  explicit Toolbox(const train::TaskSetup& setup);

  ToolPool& pool() { return pool_; }
  // Whether it answers a reply that calls no tool.
  bool takes_steps() const { return description_.value("steps", Json()) == true; }
  bool gives_rewards() const { return description_.value("rewards", Json(takes_steps())) == true; }
  // As Task::tool_files().
  Json files() const;

  // From the row and from what the environment has answered to its reset, if there is one. A fault
  // is an InputError without a location.
  Opening open(const data::Prompt& prompt, const Json& reset, const text::TurnEncoder& turns) const;
  // An episode on this prompt with one made-up reply, for trying the rewards. The same faults.
  Episode rehearse(const data::Prompt& prompt, const Json& row);

  // Of an answer with an `error`: its traceback, or else that.
  static std::string fault_in(const Json& answer);

 private:
  // An InputError if it fails.
  Json ask(Json request);
  Json offered(const Json& described, const Json& of_row) const;

  const config::Config& config_;
  const text::Tokenizer& tokenizer_;
  data::Settings settings_;
  ToolPool pool_;
  Json description_;
};

}  // namespace hone::tasks
