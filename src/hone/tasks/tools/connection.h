#pragma once

#include <nlohmann/json.hpp>

#include <memory>

#include "hone/config/config.h"

namespace hone::tasks {

// One way to the tools and the environment, for one thread. Requests and answers are those of an
// environment at a URL, which docs/reference/agents.md describes.
class Connection {
 public:
  Connection() = default;
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection() = default;

  // An object. Whatever goes wrong is its `error`, with a `traceback` if Python has one, and with
  // `refused` if the call never reached a tool.
  virtual Json ask(const Json& request) = 0;
};

// It starts no process before it is asked.
std::unique_ptr<Connection> connect_to_tools(const config::Config& config);

}  // namespace hone::tasks
