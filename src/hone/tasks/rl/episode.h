#pragma once

#include "hone/generate/generate.h"
#include "hone/tasks/rewards/judge.h"

namespace hone::tasks {

// One sample: the model's replies to a prompt, and whatever answered them.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Episode {
  static constexpr const char* kNoRoomForResult = "long_result";
  static constexpr const char* kOutOfTurns = "max_turns";

  std::vector<int32_t> prompt;
  std::vector<int32_t> tokens;           // All that follow it.
  std::vector<int32_t> labels;           // The same, but kUnscored unless the model sampled it.
  std::vector<float> log_probabilities;  // Of those that it sampled.
  double entropy = 0;                    // Summed over them.
  std::string text;                      // Of the last reply.
  std::string ending;
  bool is_cut_off = false;
  int64_t turns = 0;

  // With tools or an environment; as in Sample.
  Json opening, messages, outcome;
  int64_t calls = 0;
  int64_t failures = 0;
  int64_t runs = 0;    // The calls that reached a tool,
  int64_t faults = 0;  // and the failures among those.
  std::string first_fault;

  Verdict verdict;

  void add_reply(const generate::Completion& reply);
  void add_results(std::span<const int32_t> ids);
  Sample as_sample(const data::Prompt& of, int64_t number) const;

  // For the other processes, which need no `outcome`.
  Json to_json() const;
  static Episode from_json(const Json& sent);
};

}  // namespace hone::tasks
