#include "hone/data/stream/shard_cache.h"

#include <ranges>

#include "hone/base/error.h"
#include "hone/base/extensions.h"
#include "hone/data/cache.h"
#include "hone/data/digest.h"
#include "hone/data/direct_rows.h"
#include "hone/data/readers/reader.h"
#include "hone/hub/own_cache.h"

namespace hone::data {
namespace {

constexpr const char* kShardsKind = "streams";

fs::path entry_of(const hub::DataFile& shard, const std::string& recipe) {
  Digest name;
  name.add(kCacheVersion, fs::path(shard.name).filename().string(), shard.size, shard.version,
           recipe);
  // A local file's version covers only its ends.
  if (!shard.copy_to)
    name.add(shard.label, fs::last_write_time(shard.fetch()).time_since_epoch().count());
  return hub::folder_in_cache(kShardsKind) / name.hex();
}

File claim(const fs::path& entry) {
  File lock = hub::lock_of_entry(entry);
  lock.lock();
  make_folders(entry);
  fs::last_write_time(entry, fs::file_time_type::clock::now());
  return lock;
}

}  // namespace

void read_shard(const hub::DataFile& shard, const std::function<void(const fs::path&)>& read) {
  if (!shard.copy_to) {
    read(shard.fetch());
    return;
  }
  const fs::path copy = entry_of(shard, "") / fs::path(shard.name).filename();
  const File lock = claim(copy.parent_path());
  if (!fs::exists(copy)) shard.copy_to(copy);
  try {
    read(copy);
  } catch (const InputError& error) {
    std::string message = error.what();
    if (message.starts_with(copy.string())) message.replace(0, copy.string().size(), shard.label);
    throw InputError("{}", message);
  }
}

Stored shard_rows(const hub::DataFile& shard, const Settings& settings, int threads,
                  const std::stop_token& stop) {
  std::optional<Stored> flat;
  if (is_token_file(shard.name)) {
    read_shard(shard, [&](const fs::path& file) {
      if (auto tokens = open_tokens(file); tokens->flat())
        flat = {flat_rows(std::move(tokens), settings)};
    });
  }
  if (flat) return *std::move(flat);

  const fs::path rows = entry_of(shard, settings.fingerprint()) / "rows";
  const File lock = claim(rows.parent_path());
  std::optional<Stored> stored = open_store(rows);
  if (!stored) {
    remove_leftovers(rows.parent_path());
    if (fs::exists(rows)) remove_folder_atomically(rows);
    StagedFolder staged(rows);
    read_shard(shard, [&](const fs::path& file) {
      StoreWriter writer(staged.path());
      write_rows(writer, {&file, 1}, settings, threads, {}, stop);
    });
    staged.commit();
    stored = open_written(rows);
  }
  if (shard.copy_to) hub::remove_entry(entry_of(shard, ""));
  return *std::move(stored);
}

void trim_shard_cache(int64_t in_use, int64_t bytes) {
  const std::vector<hub::CacheEntry> entries = hub::cache_entries(kShardsKind);
  for (const hub::CacheEntry& entry : entries | std::views::reverse | std::views::drop(in_use)) {
    bytes -= entry.bytes;
    if (bytes < 0) hub::remove_entry(entry.path);
  }
}

}  // namespace hone::data
