#pragma once

#include <algorithm>

#include "hone/config/reward.h"

namespace hone::config {

struct Eval {
  std::vector<Reward> metrics;
  int64_t max_new_tokens = 256;
  Names stop;
  std::string python = "python3";
  bool at_start = false;
  bool every_epoch = false;

  void describe(Fields& field) {
    field("metrics", metrics, "What scores the model's answers to the held-out rows.");
    field("max_new_tokens", max_new_tokens, "The longest answer.").at_least(1).at_most(1 << 20);
    field("stop", stop, "Texts that end an answer, and are not a part of it.");
    field("python", python, "The interpreter for the metrics' files.").path();
    field("at_start", at_start, "Also log an evaluation before the first step, as step 0.")
        .known_as({"eval_on_start"});
    field("every_epoch", every_epoch, "Also evaluate at the end of each epoch.")
        .known_as({"eval_strategy", "evaluation_strategy"});
  }

  void check(const Written& written) const {
    if (std::ranges::any_of(stop, &std::string::empty))
      written.refuse("stop", "a text is empty; remove it");
    if (std::ranges::any_of(metrics, [](const Reward& metric) { return metric.weight != 1; }))
      written.refuse("metrics", "each is logged by itself, so none has a `weight`; remove it");
  }
};

}  // namespace hone::config
