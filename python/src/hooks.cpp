#include "hooks.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "computation.h"
#include "hone/base/signals.h"
#include "hone/tasks/tasks.h"
#include "hone/train/callbacks/python_hooks.h"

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

class HostCallback final : public train::PythonHooks {
 public:
  explicit HostCallback(nanobind::handle host) : host_(host) {}

  void load(const train::CallbackState& state) override {
    if (is_leader()) ask(host_, "load", dump_json(state.values));
  }

  train::CallbackState save() override {
    if (!is_leader()) return {};
    return {.values = ask(host_, "save").at("state")};
  }

 protected:
  // The host calls `generate` in the middle of its hook.
  Json notify(const char* event, train::Run& run, const train::Metrics& metrics,
              const Generate& generate) override {
    const std::function<std::string(const std::string&)> on_text = [&](const std::string& order) {
      const nanobind::gil_scoped_release computing;
      return dump_json(generate(parse_json(order, "run.generate")));
    };
    return ask(host_, "notify", event, run.step, run.last_step, metrics.entries(),
               fs::absolute(run.folder.root).string(), on_text);
  }

 private:
  nanobind::handle host_;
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
