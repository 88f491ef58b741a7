#include "hone/tasks/tools/connection.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "hone/base/python_command.h"
#include "hone/base/worker.h"
#include "hone/config/dotenv.h"
#include "hone/config/inputs.h"
#include "hone/tasks/endpoint.h"

namespace hone::tasks {
namespace {

constexpr const char* kToolWorker =
#include "hone/tasks/tools/tool_worker.py.inc"
    ;

// So that a misspelled key is not taken for an empty answer.
Json checked(const std::string& event, Json answer) {
  static const std::map<std::string, std::vector<std::string>> kKeys = {
      {"describe", {"tools", "steps", "rewards"}},
      {"reset", {"observation", "messages", "tools"}},
      {"call", {"result", "reward", "done"}},
      {"step", {"observation", "messages", "reward", "done"}},
      {"close", {"reward"}}};
  if (!answer.value("error", Json()).is_null()) return {{"error", answer["error"]}};
  const std::vector<std::string>& known = kKeys.at(event);
  for (const auto& [key, value] : answer.items()) {
    if (value.is_null() || key == "info" || std::ranges::count(known, key) > 0) continue;
    return {{"error", fmt::format("the answer to `{}` has the unknown key `{:.40}`; use {}", event,
                                  key, fmt::join(known, ", "))}};
  }
  return answer;
}

class HttpConnection final : public Connection {
 public:
  explicit HttpConnection(const config::Reinforcement& keys)
      : seconds_(keys.tool_timeout),
        endpoint_(keys.environment->name, keys.environment->token_variable) {}

  Json ask(const Json& request) override {
    try {
      const Json& event = request.at("event");
      Json answer = endpoint_.post(request, seconds_, event == "describe" || event == "reset");
      if (answer.is_object()) return checked(event, std::move(answer));
      return {
          {"error", fmt::format("answered with a JSON {}; give an object", answer.type_name())}};
    } catch (const Error& error) {
      return {{"error", error.what()}};
    }
  }

 private:
  double seconds_;
  Endpoint endpoint_;
};

class PythonConnection final : public Connection {
 public:
  explicit PythonConnection(config::Config config) : keys_(*config.reinforcement()) {
    Json setup = {{"tools", keys_.tools},
                  {"seconds", keys_.tool_timeout},
                  {"most_bytes", keys_.max_result_bytes}};
    if (const auto& environment = keys_.environment) {
      setup.update({{"environment", environment->name},
                    {"arguments", Json::parse(environment->arguments.text)},
                    {"agent", environment->agent.value_or("")},
                    {"agent_arguments", Json::parse(environment->agent_arguments.text)},
                    {"system", config.data.system.value_or("")}});
    }
    setup_ = dump_json(setup);
    for (const config::Input& input : config::inputs_of(config)) {
      const std::string_view key = input.key;
      const std::string file = input.path();
      if (!key.ends_with(".tools") && !key.ends_with(".environment")) continue;
      if (!fs::is_regular_file(file))
        throw InputError("{}: {}: no such file; check the path", key, file);
      std::ranges::move(config::dotenv_variables_named_in(read_file(file), file),
                        std::back_inserter(variables_));
    }
  }

  Json ask(const Json& request) override {
    const std::string episode = request.value("episode", "");
    const Json& event = request.at("event");
    try {
      if (Json failure = start(); !failure.is_null()) return failure;
      if (event == "describe" || !keys_.environment) return exchange(request);
      History& history = histories_[episode];
      if (event == "reset") history = {};
      // A call of another episode has taken the process with it.
      for (size_t i = 0; history.process != process_ && i < history.requests.size(); ++i)
        exchange(history.requests[i]);
      history.process = process_;
      Json answer = exchange(request);
      history.requests.push_back(request);
      if (event == "close") histories_.erase(episode);
      return answer;
    } catch (const Error& error) {
      worker_.reset();
      return {{"error", error.what()}};
    }
  }

 private:
  // What makes an environment again as it was.
  struct History {
    std::vector<Json> requests;
    int64_t process = 0;
  };

  // Null, unless the files cannot be loaded.
  Json start() {
    constexpr double kLeastSecondsToLoad = 120;  // For a large library.
    if (worker_) return {};
    worker_.emplace(python_command(keys_.python, kToolWorker), variables_);
    ++process_;
    Json answer =
        parse_json(worker_->ask(setup_, std::max(keys_.tool_timeout, kLeastSecondsToLoad)),
                   "the worker's answer");
    if (!answer.contains("error")) return {};
    worker_.reset();
    return answer;
  }

  // The worker interrupts a call itself. Only one that does not return to Python outlasts this.
  Json exchange(const Json& request) {
    constexpr double kGrace = 2;
    return parse_json(worker_->ask(dump_json(request), keys_.tool_timeout + kGrace),
                      "the worker's answer");
  }

  config::Reinforcement keys_;
  std::string setup_;
  // So that a set has the same order in every process.
  config::Named<std::string> variables_ = {{"PYTHONHASHSEED", "0"}};
  std::optional<Worker> worker_;
  int64_t process_ = 0;
  std::map<std::string, History> histories_;
};

}  // namespace

std::unique_ptr<Connection> connect_to_tools(const config::Config& config) {
  const config::Reinforcement& keys = *config.reinforcement();
  if (keys.environment && keys.environment->is_http())
    return std::make_unique<HttpConnection>(keys);
  return std::make_unique<PythonConnection>(config);
}

}  // namespace hone::tasks
