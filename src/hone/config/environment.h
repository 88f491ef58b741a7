#pragma once

#include "hone/base/urls.h"
#include "hone/config/fields.h"

namespace hone::config {

// What answers the model between its turns, and keeps a state for each sample.
struct Environment {
  std::string name;
  RawJson arguments;
  std::optional<std::string> agent;
  RawJson agent_arguments;
  std::optional<std::string> token_variable;

  bool is_http() const { return is_http_url(name); }

  void describe(Fields& field) {
    field("name", name, "`FILE.py`, `FILE.py:CLASS`, `module.CLASS` or a URL.")
        .path()
        .required()
        .shorthand()
        .known_as({"env_class_path"});
    field("arguments", arguments, "Keywords for the class's constructor.")
        .only_if(!is_http(), "name is no URL")
        .known_as({"env_kwargs", "kwargs"});
    field("agent", agent, "A class that words the observations and reads the actions, as Tunix's.")
        .path()
        .only_if(!is_http(), "name is no URL")
        .known_as({"agent_class_path"});
    field("agent_arguments", agent_arguments, "Keywords for its constructor.")
        .only_if(agent.has_value(), "agent is set")
        .known_as({"agent_kwargs"});
    field("token_variable", token_variable, "The environment variable with a bearer token.")
        .only_if(is_http(), "name is a URL");
  }

  void check(const Written& written) const;
};

}  // namespace hone::config
