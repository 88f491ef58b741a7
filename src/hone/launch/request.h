#pragma once

#include "hone/launch/spec.h"

namespace hone::launch {

// What a user asked for, before any file is read. The layers, weakest first: `defaults`, the
// target, those of a config (config/load.h), the flags, and a point of the sweep.
struct Request {
  fs::path file;  // May be empty.
  std::vector<std::string> overrides;
  config::Node defaults{.form = config::Node::Form::kMap};
  config::Node flags{.form = config::Node::Form::kMap};
  std::vector<std::string> sweeps;  // Each "key=a,b,c".
};

// The origin of the defaults that come with another launcher's flags.
inline constexpr const char* kBorrowedDefault = "xpk's default";

// Sets the key at `path` below `map`; a list grows instead of being replaced.
void put(config::Node& map, const config::Names& path, config::Node value);

Place read_place(const Request& request);

// A job for each point of the sweep.
std::vector<JobSpec> read_jobs(const Request& request);

}  // namespace hone::launch
