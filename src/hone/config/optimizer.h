#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Optimizer {
  std::string name = "adamw";
  double learning_rate = 2e-4;
  double weight_decay = 0;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  std::optional<double> max_grad_norm = 1;
  std::optional<double> max_grad_value;

  void describe(Fields& field) {
    field("name", name, "The update rule.").choices({"adamw"});
    field("learning_rate", learning_rate, "The peak learning rate.").at_least(0).known_as({"lr"});
    field("weight_decay", weight_decay, "Decoupled weight decay.").at_least(0).known_as({"wd"});
    field("betas", betas, "Decay rates of the first and second moments.").at_least(0).below(1);
    field("eps", eps, "Added to the root of the second moment.").above(0).known_as({"epsilon"});
    field("max_grad_norm", max_grad_norm, "Clip gradients to this norm; 0 or `null` does not clip.")
        .at_least(0)
        .known_as({"grad_clip", "gradient_clipping"});
    field("max_grad_value", max_grad_value, "Clip each gradient to this size, after the norm.")
        .above(0);
  }
};

}  // namespace hone::config
