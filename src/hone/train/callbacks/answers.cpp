#include <cmath>

#include "hone/base/error.h"
#include "hone/base/hash.h"
#include "hone/config/load.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/loggers/step_lines.h"

namespace hone::train {
namespace {

// Writes each evaluation's answers, and logs the base model's scores beside the present ones.
class Answers final : public Observer {
 public:
  void check(const Run& run) override {
    if (run.mesh.is_leader() && !StepLines::may_write(run.folder.answers())) {
      throw InputError(
          "eval.metrics: {} is there already and is no run's; move it or choose another output_dir",
          run.folder.answers().string());
    }
    // A resume may change these, and the base model's scores then no longer compare.
    const config::Eval& keys = run.config.eval;
    Hasher hasher;
    hasher.add(run.evaluation_fingerprint).add(std::to_string(keys.max_new_tokens));
    const Json written = config::to_json(run.config).at("eval");
    conditions_ = hasher.add(dump_json(written["metrics"])).add(dump_json(written["stop"])).hex();
  }

  void load(const CallbackState& state) override {
    if (state.values.at("conditions") == conditions_) base_ = state.values.at("base");
  }

  void on_start(Run& run) override {
    if (run.mesh.is_leader()) lines_.emplace(run.folder.answers(), run.step);
  }

  void before_training(Run& run, const Metrics& metrics) override {
    for (const auto& [name, value] : metrics.entries()) {
      if (run.is_score(name) && std::isfinite(value)) base_[name] = value;
    }
    write(run);
  }

  void after_evaluation(Run& run, Metrics& metrics) override {
    for (const auto& [name, value] : base_.items()) metrics.set(name + "/base", value);
    write(run);
  }

  CallbackState save() override {
    if (lines_) lines_->sync();
    return {{{"conditions", conditions_}, {"base", base_}}};
  }

 private:
  void write(const Run& run) {
    for (size_t i = 0; lines_ && i < run.answers.size(); ++i) {
      Json line = {{"step", run.step}};
      line.update(run.answers[i]);
      lines_->append(line);
    }
  }

  std::string conditions_;
  Json base_ = Json::object();
  std::optional<StepLines> lines_;
};

}  // namespace

std::unique_ptr<Callback> make_answers() { return std::make_unique<Answers>(); }

}  // namespace hone::train
