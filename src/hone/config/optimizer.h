#pragma once

#include <algorithm>
#include <limits>

#include "hone/config/fields.h"

namespace hone::config {

struct OptimizerGroup {
  Names parameters;
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
  double rate_factor = 1;

  void describe(Fields& field) {
    field("parameters", parameters, "Patterns of parameter names, such as `q_proj` or `layers.0`.")
        .required()
        .known_as({"params", "match"});
    field("learning_rate", learning_rate, "Their peak rate; by default the optimizer's.")
        .at_least(0);
    field("weight_decay", weight_decay, "Their decay, norms and biases included.").at_least(0);
    field("rate_factor", rate_factor, "Multiplies their rate.").at_least(0);
  }

  void check(const Written& written) const {
    if (parameters.empty()) written.refuse("parameters", "the list is empty; give a pattern");
  }
};

enum class MuonScaling { kOriginal, kMatchRmsAdamW };
inline Names names_of(MuonScaling /*tag*/) { return {"original", "match_rms_adamw"}; }

enum class BiasCorrection { kMoments, kRate, kNone };
inline Names names_of(BiasCorrection /*tag*/) { return {"moments", "rate", "none"}; }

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

  BiasCorrection bias_correction = BiasCorrection::kMoments;
  int64_t state_bits = 32;
  bool amsgrad = false;
  std::optional<double> max_update_rms;
  std::optional<double> max_weight_norm;
  double momentum_decay = 4e-3;
  double dampening = 0;
  bool centered = false;
  bool eps_under_root = false;
  double initial_sum = 0;
  double rate_decay = 0;
  bool relative_step = true;
  double lambda = 1e-4;
  std::array<double, 2> etas = {0.5, 1.2};
  std::array<double, 2> step_sizes = {1e-6, 50};

  // An optimizer with the defaults that go with its name.
  static Optimizer named(const std::string& rule) {
    Optimizer usual{rule};
    if (rule == "adafactor") {
      usual.learning_rate = 1e-2;  // It is relative to the size of the weights.
      usual.eps = std::numeric_limits<float>::epsilon();
    }
    if (rule == "adagrad") usual.eps = 1e-10;
    if (rule == "lamb" || rule == "adadelta") usual.eps = 1e-6;
    if (rule == "adadelta") usual.alpha = 0.9;
    if (rule == "asgd") usual.alpha = 0.75;
    if (rule == "lion") usual.betas = {0.9, 0.99};
    if (rule == "muon") {
      usual.momentum = 0.95;
      usual.nesterov = true;
    }
    return usual;
  }

  void describe(Fields& field) {
    field("name", name, "The update rule.")
        .choices({"adamw", "adam", "sgd", "adadelta", "adafactor", "adagrad", "adamax", "asgd",
                  "lamb", "lion", "muon", "nadam", "radam", "rmsprop", "rprop"});
    field("learning_rate", learning_rate,
          "The peak learning rate. By default it follows the task, LoRA and the rule.")
        .default_varies()
        .at_least(0)
        .known_as({"lr"});
    field("weight_decay", weight_decay,
          "Decoupled for adamw, adafactor, lamb, lion and muon, and L2 for the rest.")
        .at_least(0)
        .known_as({"wd"});
    field("decay_norms_and_biases", decay_norms_and_biases, "Give them `weight_decay` too.");
    field("betas", betas, "Decay rates of the two moments; [0.9, 0.99] for lion.")
        .at_least(0)
        .below(1)
        .only_if(is({"adamw", "adam", "adamax", "lamb", "lion", "muon", "nadam", "radam"}),
                 "name is adamw, adam, adamax, lamb, lion, muon, nadam or radam");
    field("eps", eps, "Keeps divisors from 0; lamb has 1e-6, adagrad 1e-10, adafactor 1.2e-7.")
        .above(0)
        .known_as({"epsilon"})
        .only_if(!is({"sgd", "asgd", "lion", "rprop"}), "name is not sgd, asgd, lion or rprop");
    field("momentum", momentum, "The share of the last direction that is kept; 0.95 for muon.")
        .at_least(0)
        .below(1)
        .only_if(is({"sgd", "rmsprop", "muon"}), "name is sgd, rmsprop or muon");
    field("nesterov", nesterov, "Use Nesterov's momentum; true for muon.")
        .only_if(is({"sgd", "muon", "adamw", "adam"}), "name is sgd, muon, adamw or adam");
    field(
        "alpha", alpha,
        "The decay rate of the mean square, 0.9 for adadelta; for asgd 0.75, the rate's exponent.")
        .at_least(0)
        .below(1)
        .only_if(is({"rmsprop", "adadelta", "asgd"}), "name is rmsprop, adadelta or asgd");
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
    describe_adams(field);
    describe_others(field);
  }

  void check(const Written& written) {
    const Optimizer usual = named(name);
    if (!written.has("learning_rate")) learning_rate = usual.learning_rate;
    if (!written.has("betas")) betas = usual.betas;
    if (!written.has("eps")) eps = usual.eps;
    if (!written.has("alpha")) alpha = usual.alpha;
    if (!written.has("momentum")) momentum = usual.momentum;
    if (!written.has("nesterov")) nesterov = usual.nesterov;
    if (name == "sgd" && nesterov && momentum == 0) {
      written.refuse("nesterov", "it needs momentum; set optimizer.momentum, for example to 0.9");
    }
    if (name == "rprop" && weight_decay > 0) {
      written.refuse("weight_decay", "rprop has none; remove the key");
    }
    if (state_bits != 32 && state_bits != 8) written.refuse("state_bits", "use 32 or 8");
    if (state_bits == 8 && (amsgrad || nesterov || max_update_rms))
      written.refuse("state_bits", "amsgrad, nesterov and max_update_rms need 32; remove the key");
    if (step_sizes[0] > step_sizes[1]) written.refuse("step_sizes", "give the least one first");
    if (eps < std::numeric_limits<float>::min()) {
      written.refuse("eps", "it is too small for fp32; use 1e-37 or more");
    }
  }

 private:
  void describe_adams(Fields& field) {
    const bool is_adam = is({"adamw", "adam"});
    field(
        "bias_correction", bias_correction,
        "Correct the moments; or the rate, so that `eps` meets the raw second moment; or neither.")
        .only_if(is_adam || is({"lamb", "radam"}), "name is adamw, adam, lamb or radam");
    field("state_bits", state_bits, "Of each of a weight's two moments: 32, or 8 to save memory.")
        .known_as({"optim_bits"})
        .only_if(name == "adamw", "name is adamw");
    field("amsgrad", amsgrad, "Divide by the largest second moment so far.")
        .only_if(is_adam, "name is adamw or adam");
    field("max_update_rms", max_update_rms, "Clip each tensor's update to this root mean square.")
        .above(0)
        .only_if(is_adam, "name is adamw or adam");
    field("max_weight_norm", max_weight_norm, "Clip the weight's norm in the trust ratio.")
        .above(0)
        .only_if(name == "lamb", "name is lamb");
    field("momentum_decay", momentum_decay, "How fast the momentum warms up.")
        .at_least(0)
        .only_if(name == "nadam", "name is nadam");
  }

  void describe_others(Fields& field) {
    field("dampening", dampening, "The share of each gradient that the momentum leaves out.")
        .at_least(0)
        .below(1)
        .only_if(name == "sgd", "name is sgd");
    field("centered", centered, "Divide by the gradient's deviation, not its root mean square.")
        .only_if(name == "rmsprop", "name is rmsprop");
    field("eps_under_root", eps_under_root, "Add `eps` before the square root is taken.")
        .only_if(is({"rmsprop", "adagrad"}), "name is rmsprop or adagrad");
    field("initial_sum", initial_sum, "Where the sum of squares starts.")
        .at_least(0)
        .only_if(name == "adagrad", "name is adagrad");
    field("rate_decay", rate_decay, "The rate is divided by 1 + this times the steps done.")
        .at_least(0)
        .only_if(name == "adagrad", "name is adagrad");
    field("relative_step", relative_step,
          "Cap a scaled rate at 1 / sqrt(step); if false, the decay is scaled too.")
        .only_if(name == "adafactor", "name is adafactor");
    field("lambda", lambda, "Decays the weights and the rate.")
        .at_least(0)
        .only_if(name == "asgd", "name is asgd");
    field("etas", etas, "Factors on a weight's step when its gradient's sign turns, and holds.")
        .above(0)
        .only_if(name == "rprop", "name is rprop");
    field("step_sizes", step_sizes, "The least and the largest step.")
        .at_least(0)
        .only_if(name == "rprop", "name is rprop");
  }

  bool is(std::initializer_list<std::string_view> rules) const {
    return std::ranges::find(rules, name) != rules.end();
  }
};

}  // namespace hone::config
