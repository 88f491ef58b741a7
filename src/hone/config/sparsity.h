#pragma once

#include "hone/config/fields.h"

namespace hone::config {

enum class SparsityAlgorithm { kStatic, kGmp, kSet, kRigl };
inline Names names_of(SparsityAlgorithm /*tag*/) { return {"static", "gmp", "set", "rigl"}; }

enum class FirstMask { kMagnitude, kRandom };
inline Names names_of(FirstMask /*tag*/) { return {"magnitude", "random"}; }

enum class SparsityCurve { kConstant, kLinear, kCosine, kCubic };
inline Names names_of(SparsityCurve /*tag*/) { return {"constant", "linear", "cosine", "cubic"}; }

struct Sparsity {
  double level = 0;
  SparsityAlgorithm algorithm = SparsityAlgorithm::kStatic;
  Names parameters;
  FirstMask init = FirstMask::kMagnitude;
  double initial_level = 0;
  double drop_fraction = 0.3;
  Auto<SparsityCurve> schedule;
  int64_t every = 100;
  int64_t start = 0;
  Auto<int64_t> stop;

  void describe(Fields& field) {
    const bool gradual = algorithm == SparsityAlgorithm::kGmp;
    const bool changes = algorithm != SparsityAlgorithm::kStatic;
    const std::string when = "algorithm is gmp, set or rigl";
    field("level", level, "The share of each matrix that is zero; for gmp, in the end.")
        .at_least(0)
        .below(1)
        .required()
        .shorthand()
        .known_as({"sparsity", "target", "final_sparsity"});
    field("algorithm", algorithm, "How the masks change.").known_as({"name", "method"});
    field("parameters", parameters, "Patterns of matrix names; by default the layers' matrices.")
        .known_as({"param_filter"});
    field("init", init, "What the first mask prunes: the smallest weights, or any.")
        .known_as({"init_method"});
    field("initial_level", initial_level, "The level until `start`.")
        .at_least(0)
        .below(1)
        .only_if(gradual, "algorithm is gmp");
    field("drop_fraction", drop_fraction, "The share of the kept weights that an update moves.")
        .above(0)
        .at_most(1)
        .only_if(changes && !gradual, "algorithm is set or rigl");
    field("schedule", schedule,
          "The curve of the level or the drop fraction; `auto` is cubic for gmp, constant for set "
          "and cosine for rigl.")
        .only_if(changes, when);
    field("every", every, "Steps between updates of the masks.")
        .at_least(1)
        .known_as({"freq", "update"})
        .only_if(changes, when);
    field("start", start, "The step at which the curve starts.").at_least(0).only_if(changes, when);
    field("stop", stop, "The step at which it ends; `auto` is three quarters of the run.")
        .at_least(1)
        .only_if(changes, when);
  }

  void check(const Written& written) const {
    if (initial_level > level) {
      written.refuse("initial_level", "it is above `level`, and gmp only prunes; lower it");
    }
    if (stop && *stop < start) written.refuse("stop", "it is before `start`; raise it");
  }
};

}  // namespace hone::config
