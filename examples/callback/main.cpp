// Trains with a callback of its own: `train_with_callback examples/callback/train.yaml`.

#include <exception>
#include <string>
#include <vector>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/config/load.h"
#include "hone/tasks/tasks.h"
#include "hone/train/callback.h"
#include "hone/train/trainer.h"

namespace {

using namespace hone;

// Logs a moving average of the loss, and ends the run once that is low enough.
class SmoothLoss final : public train::Callback {
 public:
  SmoothLoss(const config::Plugin& entry, const std::string& key) {
    config::parse_into(options_, entry.options, key);
  }

  void after_update(train::Run& run, train::Metrics& metrics) override {
    const double loss = metrics.find("loss").value();
    average_ = options_.decay * average_.value_or(loss) + (1 - options_.decay) * loss;
    metrics.set("smooth_loss", *average_);
    if (*average_ < options_.target) run.stop_reason = "the smooth loss reached its target";
  }

  // With these two, a resumed run carries on from the same average.
  train::CallbackState save() override {
    if (!average_) return {};
    return {.values = {{"average", *average_}}};
  }
  void load(const train::CallbackState& state) override {
    average_ = state.values.at("average").get<double>();
  }

 private:
  struct Options {
    double decay = 0.9;
    double target = 0;

    void describe(config::Fields& field) {
      field("decay", decay, "The share of the average that each step keeps.").at_least(0).below(1);
      field("target", target, "Stop when the average is below this.").at_least(0);
    }
  };

  Options options_;
  std::optional<double> average_;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw InputError("usage: train_with_callback CONFIG [key=value ...]");
  train::register_callback("smooth_loss", [](const config::Plugin& entry, const std::string& key) {
    return std::make_unique<SmoothLoss>(entry, key);
  });
  const std::vector<std::string> overrides(argv + 2, argv + argc);
  train::Trainer(config::load(argv[1], overrides), tasks::make_task).fit();
} catch (const std::exception& error) {
  log::write(log::Level::kError, error.what());
  return 1;
}
