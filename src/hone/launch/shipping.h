#pragma once

#include "hone/launch/spec.h"

namespace hone::launch {

// Where a remote job finds the files that were sent with it.
inline constexpr const char* kShippedFolder = "/hone";
inline constexpr const char* kShippedConfig = "config.yaml";

// Below it, the files of job.folder.
inline constexpr const char* kShippedApp = "app";
inline constexpr std::string_view kFilestore = "filestore://";

inline bool is_remote(std::string_view path) { return path.find("://") != std::string_view::npos; }

struct Mount {
  std::string
      source;  // gs://bucket/folder, filestore://server/share, /host/path or a claim's name.
  std::string folder;
  bool is_writable = false;
};

std::vector<Mount> read_mounts(const JobSpec& job);

// The contents of the files that go with a job to hosts which share no disk with this one, by their
// paths below `folder`. Refuses a config that needs a local path which is not among them.
config::Named<std::string> files_to_ship(const JobSpec& job,
                                         std::string_view folder = kShippedFolder);

// For hosts that do share this disk: refuses a config whose inputs are missing.
void check_local_inputs(const JobSpec& job);

}  // namespace hone::launch
