#include "hone/train/callbacks/python_file.h"

#include <cmath>

#include "hone/base/log.h"
#include "hone/base/python_command.h"
#include "hone/base/python_helper.h"
#include "hone/config/dotenv.h"
#include "hone/config/load.h"
#include "hone/config/text_file.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/callbacks/python_hooks.h"

namespace hone::train {
namespace {

constexpr const char* kCallbackHost =
#include "hone/train/callbacks/python_file.py.inc"
    ;

class PythonFileCallback final : public PythonHooks {
 public:
  explicit PythonFileCallback(PythonFile file)
      : PythonHooks(file.is_logger), file_(std::move(file)) {}

  // A tracker sends what it still has, also when a signal or an error has ended the run.
  ~PythonFileCallback() override {
    constexpr double kSecondsToClose = 20;
    try {
      if (file_.path.empty() && has_hook("close"))
        worker_->ask(R"({"event": "close"})", kSecondsToClose, /*ends_at_signal=*/false);
    } catch (const std::exception&) {
      return;  // The run has its own outcome to report.
    }
  }

  void check(const Run& run) override {
    PythonHooks::check(run);
    if (!is_leader()) return;
    try {
      worker_.emplace(python_command(PythonHelper::interpreter(), kCallbackHost),
                      config::dotenv_variables_named_in(
                          file_.path.empty() ? "" : read_file(file_.path), file_.path));
    } catch (const InputError& error) {
      throw InputError("{}: {}; install Python, or name it in HONE_PYTHON", file_.place,
                       error.what());
    }
    Json config = config::to_json(run.config);
    // These may hold a cluster's variables or a callback's token, which no tracker is to get.
    for (const char* key : {"job", "callbacks", "loggers"}) {
      if (file_.path.empty()) config.erase(key);
    }
    hooks_ = ask_or_refuse({{"file", file_.path},
                            {"source", file_.source},
                            {"name", file_.name},
                            {"options", file_.options},
                            {"config", config},
                            {"folder", fs::absolute(run.folder.root).string()}});
  }

  void load(const CallbackState& state) override {
    state_ = state.values;
    if (is_leader()) ask_or_refuse({{"event", "load"}, {"state", state_.at("state")}});
  }

  void on_start(Run& run) override {
    PythonHooks::on_start(run);
    has_started_ = true;
  }

  CallbackState save() override {
    if (!is_leader() || run_ == nullptr || !has_hook("save")) return {state_};
    const Json answer = ask({{"event", "save"}});
    if (!has_failed(answer) && !answer["result"].is_null()) state_ = {{"state", answer["result"]}};
    return {state_};
  }

 protected:
  Json notify(const char* event, Run& run, const Metrics& metrics,
              const Generate& generate) override {
    run_ = &run;
    Json nothing = {{"set", Json::object()}, {"stop_reason", ""}};
    if (!has_hook(event)) return nothing;
    Json answer = ask({{"event", event},
                       {"step", run.step},
                       {"last_step", run.last_step},
                       {"metrics", metrics.entries()}});
    while (answer.contains("prompts")) answer = ask(generate(answer));
    return has_failed(answer) ? nothing : answer["result"];
  }

 private:
  bool has_hook(const char* event) const {
    return worker_ && std::ranges::count(hooks_, Json(event)) > 0;
  }

  // After a signal, it must still see the step's end and give its state.
  Json ask(const Json& request) {
    try {
      return parse_json(worker_->ask(dump_json(request), INFINITY, /*ends_at_signal=*/false),
                        file_.place);
    } catch (const Worker::Lost& lost) {
      worker_.reset();
      return {{"error", lost.what()}};
    }
  }

  Json ask_or_refuse(const Json& request) {
    Json answer = ask(request);
    if (answer.contains("error"))
      throw InputError("{}: {}", file_.place, answer["error"].get<std::string>());
    return std::move(answer["result"]);
  }

  bool has_failed(const Json& answer) {
    if (!answer.contains("error")) return false;
    const std::string problem =
        fmt::format("{}: {}", file_.place, answer["error"].get<std::string>());
    // A tracker that goes away on the way must not end the run.
    if (file_.path.empty() && has_started_) {
      if (!std::exchange(has_warned_, true))
        log::warn("{}; training goes on, and metrics.jsonl has every step", problem);
    } else if (run_->failure.empty()) {
      run_->failure = problem;
    }
    return true;
  }

  PythonFile file_;
  std::optional<Worker> worker_;
  Json hooks_;  // The names of those that it has.
  Json state_ = Json::object();
  Run* run_ = nullptr;
  bool has_started_ = false;
  bool has_warned_ = false;
};

}  // namespace

std::unique_ptr<Callback> make_python_file(PythonFile file) {
  return std::make_unique<PythonFileCallback>(std::move(file));
}

std::unique_ptr<Callback> make_python_callback(const config::Plugin& entry,
                                               const std::string& key) {
  const size_t end = entry.name.rfind(".py") + 3;
  const std::string path = config::expand_home(entry.name.substr(0, end));
  if (!fs::is_regular_file(path))
    throw InputError("{}: {}: no such file; check the path", place_of(entry, key), path);
  return make_python_file({.path = path,
                           .name = entry.name.substr(std::min(end + 1, entry.name.size())),
                           .options = parse_json(entry.options.text, key),
                           .place = fmt::format("{}: {}", place_of(entry, key), entry.name),
                           .is_logger = key.starts_with("loggers")});
}

}  // namespace hone::train
