#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Kto {
  std::string loss = "kto";
  double beta = 0.1;
  double desirable_weight = 1;
  double undesirable_weight = 1;

  void describe(Fields& field) {
    field("loss", loss, "`kto` measures an answer from the step's mean KL, and the other from 0.")
        .choices({"kto", "apo_zero_unpaired"})
        .known_as({"loss_type"});
    field("beta", beta, "Higher stays nearer the reference.").above(0);
    field("desirable_weight", desirable_weight, "Of the loss of a good answer.").at_least(0);
    field("undesirable_weight", undesirable_weight, "Of the loss of a bad one.").at_least(0);
  }
};

}  // namespace hone::config
