#include "hooks.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "computation.h"
#include "hone/base/signals.h"
#include "hone/tasks/tasks.h"

namespace hone::python {
namespace {

// Each of the host's methods answers with a JSON object. A callable's exception stays with the
// host, which asks for the run to be saved and raises it afterwards.
template <class... Arguments>
Json ask(nanobind::handle host, const char* method, const Arguments&... arguments) {
  std::string text;
  call_python([&] { text = nanobind::cast<std::string>(host.attr(method)(arguments...)); });
  Json answer = parse_json(text, "a Python callable's answer");
  if (answer.value("failed", false)) StopSignals::request();
  return answer;
}

class HostCallback final : public train::Observer {
 public:
  explicit HostCallback(nanobind::handle host) : host_(host) {}

  void check(const train::Run& run) override { is_leader_ = run.mesh.is_leader(); }

  void load(const train::CallbackState& state) override {
    if (is_leader_) ask(host_, "load", dump_json(state.values));
  }

  train::CallbackState save() override {
    if (!is_leader_) return {};
    return {.values = ask(host_, "save").at("state")};
  }

  void on_start(train::Run& run) override { tell("on_start", run, {}); }
  void after_update(train::Run& run, train::Metrics& metrics) override {
    metrics = tell("after_update", run, metrics);
  }
  void after_evaluation(train::Run& run, train::Metrics& metrics) override {
    metrics = tell("after_evaluation", run, metrics);
  }
  void after_step(train::Run& run, const train::Metrics& metrics) override {
    tell("after_step", run, metrics);
  }
  void on_finish(train::Run& run) override { tell("on_finish", run, {}); }

 private:
  train::Metrics tell(const char* event, train::Run& run, train::Metrics metrics) const {
    if (!is_leader_) return metrics;
    const Json answer = ask(host_, "notify", event, run.step, run.last_step, metrics.entries());
    for (const auto& [name, value] : answer.at("set").items())
      metrics.set(name, value.is_null() ? NAN : value.get<double>());
    if (run.stop_reason.empty()) run.stop_reason = answer.at("stop_reason");
    return metrics;
  }

  nanobind::handle host_;
  bool is_leader_ = true;
};

class HostReward final : public tasks::Reward {
 public:
  HostReward(nanobind::handle host, config::Reward keys, const std::string& function)
      : Reward(function, function), host_(host), keys_(std::move(keys)) {}

  std::vector<tasks::Score> score(std::span<const tasks::Sample> samples, int64_t step) override {
    const Json answer =
        ask(host_, "score", keys_.name, dump_json(tasks::describe_samples(samples, keys_, step)));
    if (answer.contains("error"))
      throw tasks::RewardFailure("{}; correct the function", answer["error"].get<std::string>());
    return tasks::read_scores(answer.at("result"), samples.size());
  }

  bool can_single_out() const override { return true; }

 private:
  nanobind::handle host_;
  config::Reward keys_;
};

}  // namespace

std::unique_ptr<train::Callback> make_callback(nanobind::handle host) {
  return std::make_unique<HostCallback>(host);
}

train::TaskFactory make_task_with(nanobind::handle host) {
  return [host](const train::TaskSetup& setup) {
    const tasks::SuppliedRewards rewards(
        [host](const config::Reward& keys) -> std::unique_ptr<tasks::Reward> {
          const Json name = ask(host, "name_reward", keys.name).at("name");
          if (name.is_null()) return nullptr;
          return std::make_unique<HostReward>(host, keys, name.get<std::string>());
        });
    return tasks::make_task(setup);
  };
}

}  // namespace hone::python
