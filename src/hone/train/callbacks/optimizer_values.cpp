#include <cmath>
#include <map>

#include "hone/ops/update.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/optim/schedule.h"

namespace hone::train {
namespace {

struct OptimizerValuesOptions {
  int64_t every = 1;
  bool state = true;

  void describe(config::Fields& field) {
    field("every", every, "Steps between measurements.").at_least(1);
    field("state", state, "Also give the norm of each kind of state, which reads all of it.");
  }
};

class OptimizerValues final : public Observer {
 public:
  explicit OptimizerValues(OptimizerValuesOptions options) : options_(options) {}

  void on_start(Run& run) override {
    schedule_ = make_schedule(run.config.schedule, run.last_step);
  }

  void after_update(Run& run, Metrics& metrics) override {
    if (!is_due(run, options_.every)) return;
    const double factor = schedule_(run.step - 1);
    for (const ParameterGroup& group : run.optimizer.groups()) {
      metrics.set("learning_rate/" + group.name, group.learning_rate * factor);
      metrics.set("weight_decay/" + group.name, group.weight_decay);
    }
    if (options_.state) measure_state(run, metrics);
  }

 private:
  static void measure_state(const Run& run, Metrics& metrics) {
    std::map<std::string, double> squares;
    for (const model::Parameter& parameter : run.trained) {
      const NamedTensors state = run.optimizer.state_of(parameter.name);
      for (const auto& [slot, values] : state) {
        const parallel::Placement* placement =
            run.optimizer.placement_of(parameter.name + "." + slot);
        if (const size_t end = slot.find("_codes"); end != std::string::npos) {
          const std::string moment = slot.substr(0, end);
          const ops::CodedMoment whole{placement != nullptr ? placement->whole(values) : values,
                                       state.at(moment + "_scales")};
          squares[moment] += run.own_squares(
              nullptr, decoded_moment(*run.context.backend, whole, moment == "mean"));
        } else if (!slot.ends_with("_scales")) {
          squares[slot] += run.own_squares(placement, values);
        }
      }
    }
    for (auto& [slot, sum] : squares) {
      run.mesh.sum({&sum, 1});
      metrics.set("state_norm/" + slot, std::sqrt(sum));
    }
  }

  OptimizerValuesOptions options_;
  Schedule schedule_;
};

}  // namespace

std::unique_ptr<Callback> make_optimizer_values(const config::Plugin& entry,
                                                const std::string& key) {
  return std::make_unique<OptimizerValues>(read_options<OptimizerValuesOptions>(entry, key));
}

}  // namespace hone::train
