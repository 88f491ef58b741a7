#include <cmath>

#include "hone/base/error.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/loggers/builtin.h"
#include "hone/train/loggers/log_file.h"
#include "hone/train/loggers/step_lines.h"

namespace hone::train {
namespace {

// JSON has no infinity or NaN: dump_json() writes them as null.
Json number_of(double value) {
  const bool whole = std::abs(value) <= 0x1p53 && value == std::trunc(value);
  return whole ? Json(static_cast<int64_t>(value)) : Json(value);
}

class Jsonl final : public StepLogger {
 public:
  void check(const Run& run) override {
    if (!StepLines::may_write(run.folder.metrics())) refuse_log_file(run.folder.metrics());
  }

  void on_start(Run& run) override { lines_.emplace(run.folder.metrics(), run.step); }

  void after_step(Run& run, const Metrics& metrics) override {
    require(!metrics.find("step"), "a callback set a metric called `step`; give it another name");
    Json line = {{"step", run.step}};
    for (const auto& [name, value] : metrics.entries()) line[name] = number_of(value);
    lines_->append(line);
  }

  CallbackState save() override {
    lines_->sync();
    return {};
  }

  void on_finish(Run& /*run*/) override { lines_->sync(); }

 private:
  std::optional<StepLines> lines_;
};

}  // namespace

std::unique_ptr<Callback> make_jsonl(const config::Plugin& entry, const std::string& key) {
  read_options<NoOptions>(entry, key);
  return std::make_unique<Jsonl>();
}

}  // namespace hone::train
