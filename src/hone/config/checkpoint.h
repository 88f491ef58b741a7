#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Checkpoint {
  int64_t every = 0;
  double every_minutes = 10;
  int64_t keep = 3;

  void describe(Fields& field) {
    field("every", every, "Steps between checkpoints; 0 saves none by steps.")
        .at_least(0)
        .known_as({"save_steps"});
    field("every_minutes", every_minutes, "Minutes between checkpoints; 0 saves none by time.")
        .at_least(0);
    field("keep", keep, "How many of the newest to keep; 0 keeps all.")
        .at_least(0)
        .known_as({"save_total_limit"});
  }
};

}  // namespace hone::config
