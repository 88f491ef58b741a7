#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Dpo {
  std::string loss = "sigmoid";
  double beta = 0.1;
  double label_smoothing = 0;

  bool needs_reference() const { return loss != "orpo"; }

  void describe(Fields& field) {
    field("loss", loss, "How a pair's two log-probabilities become its loss.")
        .choices({"sigmoid", "robust", "ipo", "orpo"})
        .known_as({"loss_type"});
    field("beta", beta, "Higher stays nearer the reference; under `orpo`, the weight of the odds.")
        .above(0);
    field("label_smoothing", label_smoothing,
          "The share of pairs that are thought to be the wrong way round.")
        .at_least(0)
        .below(0.5)
        .only_if(loss == "sigmoid" || loss == "robust", "loss is sigmoid or robust");
  }
};

}  // namespace hone::config
