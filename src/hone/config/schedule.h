#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Schedule {
  std::string name = "cosine";
  int64_t warmup_steps = 0;

  void describe(Fields& field) {
    field("name", name, "How the learning rate falls after the warm-up.")
        .choices({"constant", "linear", "cosine"})
        .known_as({"lr_scheduler_type"});
    field("warmup_steps", warmup_steps, "Steps over which the rate rises from 0.").at_least(0);
  }
};

}  // namespace hone::config
