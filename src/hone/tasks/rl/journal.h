#pragma once

#include "hone/tasks/rl/reinforcement.h"

namespace hone::tasks {

// Writes completions.jsonl, warns when the rewards tell no samples apart, keeps `state` in
// checkpoints, and has its critic updated with the policy.
std::unique_ptr<train::Callback> make_journal(const config::Reinforcement& keys,
                                              Reinforcement::State& state,
                                              std::vector<std::string> reward_names);

}  // namespace hone::tasks
