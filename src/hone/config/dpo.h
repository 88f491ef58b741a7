#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Dpo {
  std::string loss = "sigmoid";
  double beta = 0.1;
  double label_smoothing = 0;
  double margin = 0.5;
  double discopop_tau = 0.05;
  double sft_weight = 0;

  bool needs_reference() const { return loss != "orpo" && loss != "simpo"; }
  // Whether a pair's loss depends on its rank among the step's.
  bool sorts_pairs() const { return loss == "aot" || loss == "aot_unpaired"; }
  bool needs_smoothing() const { return loss == "exo_pair" || loss == "udpo"; }
  bool takes_smoothing() const {
    return loss == "sigmoid" || loss == "robust" || loss == "simpo" || sorts_pairs() ||
           needs_smoothing();
  }

  void describe(Fields& field) {
    field("loss", loss, "How a pair's two log-probabilities become its loss.")
        .choices({"sigmoid", "robust", "ipo", "orpo", "simpo", "hinge", "sigmoid_norm", "exo_pair",
                  "nca_pair", "bco_pair", "sppo_hard", "aot", "aot_unpaired", "apo_zero",
                  "apo_down", "discopop", "udpo"})
        .instead({"sft"}, "it is added to another loss; set dpo.sft_weight")
        .instead({"kto", "kto_pair"}, "it learns from single answers; set `task: kto`")
        .known_as({"loss_type"});
    field("beta", beta,
          "Higher stays nearer the reference. Under `orpo` it is the weight of the odds, and under "
          "`simpo` the scale of the scores, 2 by default.")
        .above(0);
    field("label_smoothing", label_smoothing,
          "The share of pairs that are thought to be the wrong way round.")
        .at_least(0)
        .below(0.5)
        .only_if(takes_smoothing(),
                 "loss is sigmoid, robust, simpo, exo_pair, aot, aot_unpaired or udpo");
    field("margin", margin, "The lead that the chosen answer's score is to have.")
        .at_least(0)
        .only_if(loss == "simpo", "loss is simpo")
        .known_as({"simpo_gamma", "gamma"});
    field("discopop_tau", discopop_tau, "The width of the blend between its two losses.")
        .above(0)
        .only_if(loss == "discopop", "loss is discopop");
    field("sft_weight", sft_weight, "The weight of the chosen answers' cross-entropy.")
        .at_least(0)
        .only_if(loss != "orpo", "loss is not orpo")
        .known_as({"rpo_alpha", "cpo_alpha"});
  }

  void check(const Written& written) {
    if (loss == "simpo" && !written.has("beta")) beta = 2;
    if (needs_smoothing() && label_smoothing == 0)
      written.refuse("label_smoothing", "this loss needs it above 0; try 0.001");
  }
};

}  // namespace hone::config
