#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "hone/base/files.h"

namespace hone {

// Where Linux describes the process; a test supplies its own.
struct SystemFolders {
  fs::path proc = "/proc";
  fs::path sys = "/sys";
};

// Physical cores in the affinity mask, or fewer under a cgroup's CPU quota.
int usable_cores(const SystemFolders& system = {});

// Bytes of physical memory, or fewer under a cgroup's limit.
int64_t usable_memory(const SystemFolders& system = {});

// Equal in processes that draw on the same memory, and in those that may use the same cores.
std::string memory_identity();
std::string cores_identity();

// Where hone keeps what it can make or fetch again, unless the process has no home.
std::optional<fs::path> cache_folder();

// The most memory that this process has had resident, in bytes.
int64_t peak_resident_memory();

}  // namespace hone
