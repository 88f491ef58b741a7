#pragma once

#include <algorithm>
#include <limits>

#include "hone/config/fields.h"

namespace hone::config {

struct OptimizerGroup {
  Names parameters;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;

  void describe(Fields& field) {
    field("parameters", parameters, "Patterns of parameter names, such as `q_proj` or `layers.0`.")
        .required()
        .known_as({"params", "match"});
    field("learning_rate", learning_rate, "Their peak rate; by default the optimizer's.")
        .at_least(0);
    field("weight_decay", weight_decay, "Their decay, norms and biases included.").at_least(0);
  }

  void check(const Written& written) const {
    if (parameters.empty()) written.refuse("parameters", "the list is empty; give a pattern");
  }
};

enum class MuonScaling { kOriginal, kMatchRmsAdamW };
inline Names names_of(MuonScaling /*tag*/) { return {"original", "match_rms_adamw"}; }

struct Optimizer {
  std::string name = "adamw";
  double learning_rate = 2e-4;
  double weight_decay = 0;
  bool decay_norms_and_biases = false;
  std::array<double, 2> betas = {0.9, 0.999};
  double eps = 1e-8;
  double momentum = 0;
  bool nesterov = false;
  double alpha = 0.99;
  bool scale_parameter = true;
  MuonScaling rate_scaling = MuonScaling::kOriginal;
  std::optional<double> max_grad_norm = 1;
  std::optional<double> max_grad_value;
  std::vector<OptimizerGroup> groups;

  // An optimizer with the defaults that go with its name.
  static Optimizer named(const std::string& rule) {
    Optimizer usual{rule};
    if (rule == "adafactor") {
      usual.learning_rate = 1e-2;  // It is relative to the size of the weights.
      usual.eps = std::numeric_limits<float>::epsilon();
    }
    if (rule == "adagrad") usual.eps = 1e-10;
    if (rule == "lamb") usual.eps = 1e-6;
    if (rule == "lion") usual.betas = {0.9, 0.99};
    if (rule == "muon") {
      usual.momentum = 0.95;
      usual.nesterov = true;
    }
    return usual;
  }

  void describe(Fields& field) {
    field("name", name, "The update rule.")
        .choices(
            {"adamw", "adam", "sgd", "adafactor", "adagrad", "lamb", "lion", "muon", "rmsprop"});
    field("learning_rate", learning_rate, "The peak learning rate; 1e-2 for adafactor.")
        .at_least(0)
        .known_as({"lr"});
    field("weight_decay", weight_decay, "Decoupled, but L2 for adam, sgd, adagrad and rmsprop.")
        .at_least(0)
        .known_as({"wd"});
    field("decay_norms_and_biases", decay_norms_and_biases, "Give them `weight_decay` too.");
    field("betas", betas, "Decay rates of the two moments; [0.9, 0.99] for lion.")
        .at_least(0)
        .below(1)
        .only_if(is({"adamw", "adam", "lamb", "lion", "muon"}),
                 "name is adamw, adam, lamb, lion or muon");
    field("eps", eps, "Keeps divisors from 0; lamb has 1e-6, adagrad 1e-10, adafactor 1.2e-7.")
        .above(0)
        .known_as({"epsilon"})
        .only_if(!is({"sgd", "lion"}), "name is neither sgd nor lion");
    field("momentum", momentum, "The share of the last direction that is kept; 0.95 for muon.")
        .at_least(0)
        .below(1)
        .only_if(is({"sgd", "rmsprop", "muon"}), "name is sgd, rmsprop or muon");
    field("nesterov", nesterov, "Use Nesterov's momentum; true for muon.")
        .only_if(is({"sgd", "muon"}), "name is sgd or muon");
    field("alpha", alpha, "The decay rate of the mean square.")
        .at_least(0)
        .below(1)
        .only_if(name == "rmsprop", "name is rmsprop");
    field("scale_parameter", scale_parameter, "Multiply the rate by each weight's RMS.")
        .only_if(name == "adafactor", "name is adafactor");
    field("rate_scaling", rate_scaling, "How a matrix's shape scales its rate.")
        .known_as({"adjust_lr_fn"})
        .only_if(name == "muon", "name is muon");
    field("max_grad_norm", max_grad_norm, "Clip gradients to this norm; 0 or `null` does not clip.")
        .at_least(0)
        .known_as({"grad_clip", "gradient_clipping"});
    field("max_grad_value", max_grad_value, "Clip each gradient to this size, after the norm.")
        .above(0);
    field("groups", groups, "Parameters with a rate or decay of their own; the first match wins.")
        .known_as({"param_groups"});
  }

  void check(const Written& written) {
    const Optimizer usual = named(name);
    if (!written.has("learning_rate")) learning_rate = usual.learning_rate;
    if (!written.has("betas")) betas = usual.betas;
    if (!written.has("eps")) eps = usual.eps;
    if (!written.has("momentum")) momentum = usual.momentum;
    if (!written.has("nesterov")) nesterov = usual.nesterov;
    if (name == "sgd" && nesterov && momentum == 0) {
      written.refuse("nesterov", "it needs momentum; set optimizer.momentum, for example to 0.9");
    }
    if (eps < std::numeric_limits<float>::min()) {
      written.refuse("eps", "it is too small for fp32; use 1e-37 or more");
    }
  }

 private:
  bool is(std::initializer_list<std::string_view> rules) const {
    return std::ranges::find(rules, name) != rules.end();
  }
};

}  // namespace hone::config
