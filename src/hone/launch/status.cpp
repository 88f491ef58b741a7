#include "hone/launch/status.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace hone::launch {

Json json_of(const Status& status) {
  return {{"name", status.name},
          {"state", config::name_of(status.state)},
          {"reason", status.reason},
          {"hosts", status.hosts},
          {"restarts", status.restarts},
          {"exit_status", status.exit_status ? Json(*status.exit_status) : Json()},
          {"submitted", status.submitted}};
}

Status status_from(const Json& json) {
  const config::Names states = names_of(State{});
  const auto state = std::ranges::find(states, json.at("state").get<std::string>());
  const Json& exit_status = json.at("exit_status");
  return {
      .name = json.at("name"),
      .state = state == states.end() ? State::kFailed : static_cast<State>(state - states.begin()),
      .reason = json.at("reason"),
      .hosts = json.at("hosts"),
      .restarts = json.at("restarts"),
      .exit_status = exit_status.is_null() ? std::nullopt : std::optional(exit_status.get<int>()),
      .submitted = json.at("submitted")};
}

}  // namespace hone::launch
