#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/base/files.h"

// Knows a model again by its content, after its path or its hub's `main` has moved.
namespace hone::formats {

struct Identity {
  std::string checksum;  // Of the files of its weights and its config.
  std::string commit;    // If it is on the hub.
};

// Reads all of the weights. `source` is as for load().
Identity identify(const std::string& source);

// A source that gives the model which `source` once gave: itself, its commit on the hub, or what
// its run has kept of an earlier end.
std::optional<std::string> find_again(const std::string& source, const Identity& identity);

// The existing folders in which a model that was at `path` may be now, likeliest first. `near` is
// a folder that may have moved together with it.
std::vector<fs::path> likely_places(const fs::path& path, const fs::path& near = {});

}  // namespace hone::formats
