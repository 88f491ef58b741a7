#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct RewardModel {
  Names labels;
  double center = 0;

  void describe(Fields& field) {
    field("labels", labels, "A classifier's classes, in order; by default the data's, sorted.");
    field("center", center, "The weight of a loss that keeps a pair's two scores around 0.")
        .at_least(0)
        .only_if(labels.empty(), "there are no labels")
        .known_as({"center_rewards_coefficient"});
  }
};

}  // namespace hone::config
