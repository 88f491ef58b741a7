#pragma once

#include <algorithm>

#include "hone/config/fields.h"

namespace hone::config {

struct Checkpoint {
  int64_t every = 0;
  double every_minutes = 10;
  int64_t keep = 3;
  bool at_end = true;
  double outage_minutes = 60;
  Names may_change;

  // The override that lets `section` change too.
  std::string allowing(const std::string& section) const {
    std::string words = "checkpoint.may_change=[";
    for (const std::string& allowed : may_change) words += allowed + ",";
    return words + section + "]";
  }
  bool allows_change(const std::string& section) const {
    return std::ranges::count(may_change, section) > 0;
  }

  void describe(Fields& field) {
    field("every", every, "Steps between checkpoints; 0 saves none by steps.")
        .at_least(0)
        .known_as({"save_steps"});
    field("every_minutes", every_minutes, "Minutes between checkpoints; 0 saves none by time.")
        .at_least(0);
    field("keep", keep, "How many of the newest to keep; 0 keeps all.")
        .at_least(0)
        .known_as({"save_total_limit"});
    field("at_end", at_end, "Save the last step too; without it a finished run cannot go on.");
    field("outage_minutes", outage_minutes,
          "How long to wait for a bucket or the hub, when the run cannot go on or end without it.")
        .at_least(0)
        .at_most(1e6);
    field("may_change", may_change,
          "Sections that may differ from those of the run that is resumed.")
        .choices({"data", "schedule", "train", "seed", "rewards", "tools"});
  }
};

}  // namespace hone::config
