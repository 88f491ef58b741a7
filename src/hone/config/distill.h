#pragma once

#include "hone/config/model.h"

namespace hone::config {

struct Distill {
  std::string teacher;
  std::optional<RawJson> architecture;
  std::optional<Quantize> quantize;
  double temperature = 1;
  std::string divergence = "forward";
  double alpha = 1;

  void describe(Fields& field) {
    field("teacher", teacher, "A model with the same tokens, named as `model.source` is.")
        .path()
        .required()
        .shorthand();
    field("architecture", architecture,
          "Keys of the teacher's `config.json`, if `teacher` is an Orbax checkpoint.");
    field("quantize", quantize, "Keep the teacher's layers in 4 or 8 bits.");
    field("temperature", temperature,
          "Both models' logits are divided by it, and the KL multiplied by its square.")
        .at_least(1e-3);
    field("divergence", divergence, "KL(teacher, student), or KL(student, teacher).")
        .choices({"forward", "reverse"});
    field("alpha", alpha, "The KL's share of the loss; the rest is cross-entropy on the data.")
        .above(0)
        .at_most(1);
  }
};

}  // namespace hone::config
