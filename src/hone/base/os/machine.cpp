#include "hone/base/os/machine.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>
#include <string>
#include <vector>

#include "hone/base/hash.h"
#include "hone/base/strings.h"

namespace hone {
namespace {

// The process's cgroup and its ancestors, whose limits all apply, in version 2's single tree and
// in version 1's tree for `controller`.
std::vector<fs::path> cgroups(const SystemFolders& system, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream memberships(system.proc / "self/cgroup");
  for (std::string line; std::getline(memberships, line);) {  // id:controllers:path
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const bool listed = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!controllers.empty() && !listed) continue;
    fs::path folder = system.sys / "fs/cgroup" / controllers;
    folders.push_back(folder);
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) {
      folders.push_back(folder /= part);
    }
  }
  return folders;
}

// Zero for a missing file, and for "max".
int64_t read_number(const fs::path& path) {
  int64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

// Two hyperthreads share one core's multiply-add units, so they count once.
int physical_cores(const SystemFolders& system) {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) {
    return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  }
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    std::string siblings = std::to_string(cpu);
    std::ifstream(system.sys /
                  fmt::format("devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    cores.insert(siblings);
  }
  return static_cast<int>(cores.size());
}

}  // namespace

int usable_cores(const SystemFolders& system) {
  int64_t cores = physical_cores(system);
  for (const fs::path& group : cgroups(system, "cpu")) {
    int64_t quota = read_number(group / "cpu.cfs_quota_us");
    int64_t period = read_number(group / "cpu.cfs_period_us");
    std::ifstream(group / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  }
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

int64_t usable_memory(const SystemFolders& system) {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : cgroups(system, "memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (const int64_t limit = read_number(group / name); limit > 0)
        bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

std::string memory_identity() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  // Containers of one machine that have limits of their own have names of their own too.
  return fmt::format("{} {}", name.data(), usable_memory());
}

std::string cores_identity() {
  std::string identity = memory_identity();
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) return identity;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) identity += fmt::format(" {}", cpu);
  }
  return Hasher().add(identity).hex();
}

std::optional<fs::path> cache_folder() {
  if (const auto own = environment("HONE_CACHE")) return *own;
  if (const auto shared = environment("XDG_CACHE_HOME")) return fs::path(*shared) / "hone";
  if (const auto home = environment("HOME")) return fs::path(*home) / ".cache" / "hone";
  return std::nullopt;
}

int64_t peak_resident_memory() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace hone
