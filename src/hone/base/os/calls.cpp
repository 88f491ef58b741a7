#include "hone/base/os/calls.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <fstream>

#include "hone/base/strings.h"

namespace hone::os {

void signal_when_orphaned(int signal) { prctl(PR_SET_PDEATHSIG, signal); }

void adopt_orphans() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

fs::path own_program() { return fs::read_symlink("/proc/self/exe"); }

std::vector<int> open_descriptors() {
  std::vector<int> descriptors;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd"))
    descriptors.push_back(std::stoi(entry.path().filename()));
  return descriptors;
}

int memory_file(const char* name) { return memfd_create(name, MFD_CLOEXEC); }

bool exchange_paths(const fs::path& first, const fs::path& second) {
  return renameat2(AT_FDCWD, first.c_str(), AT_FDCWD, second.c_str(), RENAME_EXCHANGE) == 0;
}

bool counts_before(const std::string& first, const std::string& second) {
  return strverscmp(first.c_str(), second.c_str()) < 0;
}

void prefer_huge_pages(void* start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

void drop_mapped_pages(void* start, size_t bytes) { madvise(start, bytes, MADV_DONTNEED); }

bool request_amx_tiles() {
#ifdef SYS_arch_prctl
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

ArmFeatures arm_features() {
#ifdef __aarch64__
  return {(getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0,
          (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0};
#else
  return {};
#endif
}

std::string cpu_name() {
  std::ifstream facts("/proc/cpuinfo");
  for (std::string line; std::getline(facts, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "a CPU";
}

std::string product_name() {
  std::string product;
  std::ifstream("/sys/class/dmi/id/product_name") >> product;
  return product;
}

}  // namespace hone::os
