#pragma once

#include "hone/generate/engine.h"
#include "hone/tasks/tools/toolbox.h"

namespace hone::tasks {

// What the samples of one prompt start from.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Start {
  const data::Prompt* prompt;
  Json row;                   // As the environment gets it.
  int64_t group;              // Its place in the rollout.
  generate::Request request;  // For a single reply to the prompt.
};

struct Speakers {
  const config::Reinforcement& keys;
  Toolbox& toolbox;
  const text::Tokenizer& tokenizer;
  generate::Engine& engine;
  const parallel::Group& lockstep;  // They converse together, and only the first runs tools.
  int64_t most_samples;             // About so many hold a cache at a time.
  int64_t max_positions;
};

// Lets the model and the tools take turns. The episodes are by prompt, then by sample. A failure
// of the environment outside a turn is a TaskError.
std::vector<Episode> converse(const Speakers& speakers, std::span<const Start> starts);

}  // namespace hone::tasks
