#pragma once

#include <string>
#include <vector>

#include "hone/base/files.h"

// The calls that only Linux and glibc know. A port to another system rewrites this folder.
namespace hone::os {

// This process gets the signal when its parent ends.
void signal_when_orphaned(int signal);
// Descendants that lose their parent become this process's children.
void adopt_orphans();
fs::path own_program();
std::vector<int> open_descriptors();

// A file that is only in memory and closes on exec. -1 if there can be none.
int memory_file(const char* name);
// Swaps two names in one step. False where the file system cannot.
bool exchange_paths(const fs::path& first, const fs::path& second);
// In the order in which people count: step-9 before step-10.
bool counts_before(const std::string& first, const std::string& second);

// Both take whole pages.
void prefer_huge_pages(void* start, size_t bytes);
void drop_mapped_pages(void* start, size_t bytes);
// Whether this process may use AMX's tiles.
bool request_amx_tiles();

// All are false on another architecture.
struct ArmFeatures {
  bool dotprod = false;
  bool i8mm = false;
  bool bf16 = false;
};
ArmFeatures arm_features();

std::string cpu_name();
// The first word of the maker's name for the machine, or nothing.
std::string product_name();

}  // namespace hone::os
