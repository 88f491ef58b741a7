#pragma once

#include "hone/config/config.h"

// What the config alone says about a run under XLA, so that a job can be checked before it is sent.
namespace hone::config {

// A key that such a run refuses, with the remedy.
std::optional<std::string> find_key_idle_under_xla(const Config& config);
// A remark, if some of the mesh's `lanes` get no row.
std::optional<std::string> note_on_idle_lanes(const Config& config, int64_t lanes);

}  // namespace hone::config
