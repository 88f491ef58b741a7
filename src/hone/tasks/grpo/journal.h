#pragma once

#include "hone/tasks/grpo/grpo.h"

namespace hone::tasks {

// Writes completions.jsonl, warns when the rewards tell no samples apart, and keeps `state` in
// checkpoints.
std::unique_ptr<train::Callback> make_journal(const config::Grpo& keys, Grpo::State& state,
                                              std::vector<std::string> reward_names);

}  // namespace hone::tasks
