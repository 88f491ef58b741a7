#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "hone/base/files.h"

// hone's cache, which has a folder for each kind of thing, and in that one for each entry.
namespace hone::hub {

// Having no cache is an InputError.
fs::path folder_in_cache(const std::string& kind);

struct CacheEntry {
  fs::path path;
  int64_t bytes = 0;
  std::chrono::system_clock::time_point used;  // When one of its files was last read or written.
};

// The one that was used longest ago comes first.
std::vector<CacheEntry> cache_entries(const std::string& kind);

// Whoever writes an entry holds this. It lies outside the entry, which may be removed meanwhile.
File lock_of_entry(const fs::path& entry);

// False if another process is writing it. One that has mapped its files keeps them.
bool remove_entry(const fs::path& entry);

}  // namespace hone::hub
