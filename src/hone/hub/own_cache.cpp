#include "hone/hub/own_cache.h"

#include <sys/stat.h>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/os/machine.h"

namespace hone::hub {
namespace {

std::chrono::system_clock::time_point time_of(const timespec& time) {
  return std::chrono::system_clock::from_time_t(time.tv_sec) +
         std::chrono::nanoseconds(time.tv_nsec);
}

// Other processes add and remove files during the walk.
CacheEntry measure(const fs::path& folder) {
  CacheEntry entry{folder};
  std::error_code gone;
  struct stat facts{};
  if (lstat(folder.c_str(), &facts) == 0) entry.used = time_of(facts.st_mtim);
  for (fs::recursive_directory_iterator at(folder, gone), end; !gone && at != end;
       at.increment(gone)) {
    if (lstat(at->path().c_str(), &facts) != 0 || !S_ISREG(facts.st_mode)) continue;
    entry.bytes += facts.st_size;
    entry.used = std::max({entry.used, time_of(facts.st_atim), time_of(facts.st_mtim)});
  }
  return entry;
}

}  // namespace

fs::path folder_in_cache(const std::string& kind) {
  if (const auto root = cache_folder()) return fs::absolute(*root / kind);
  throw InputError("HONE_CACHE: there is no home folder to download into; set this to a folder");
}

std::vector<CacheEntry> cache_entries(const std::string& kind) {
  std::vector<CacheEntry> entries;
  std::error_code absent;
  for (const auto& item : fs::directory_iterator(folder_in_cache(kind), absent)) {
    // HONE_CACHE may name a folder in which the user has files too.
    const std::string name = item.path().filename();
    const std::string hash = name.starts_with("store--") ? name.substr(7) : name;
    if (hash.size() >= 16 && hash.find_first_not_of("0123456789abcdef") == std::string::npos)
      entries.push_back(measure(item.path()));
  }
  std::ranges::sort(entries, {}, &CacheEntry::used);
  return entries;
}

File lock_of_entry(const fs::path& entry) {
  const fs::path kind = entry.parent_path();
  const fs::path locks = kind.parent_path() / ".locks" / kind.filename();
  make_folders(locks);
  return File(locks / entry.filename(), File::Mode::kAppend);
}

bool remove_entry(const fs::path& entry) {
  File lock = lock_of_entry(entry);
  if (!lock.try_lock()) return false;
  if (fs::exists(entry)) remove_folder_atomically(entry);
  return true;
}

}  // namespace hone::hub
