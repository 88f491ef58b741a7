#include "hone/data/cache.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/os/machine.h"
#include "hone/base/strings.h"
#include "hone/data/combine.h"
#include "hone/data/digest.h"
#include "hone/data/documents.h"
#include "hone/data/paths.h"
#include "hone/hub/own_cache.h"

namespace hone::data {
namespace {

using Write = std::function<void(StoreWriter&)>;

std::string hash_files(std::span<const fs::path> files) {
  Digest digest;
  for (const fs::path& file : files) {
    digest.add(format_extension(file), hash_content(MappedFile(file)));
  }
  return digest.hex();
}

std::function<bool(int64_t)> choice_of(const Share& share, std::span<const fs::path> files,
                                       const Settings& settings) {
  const int64_t size = share.held_fraction > 0 ? count_documents(files, settings) : 0;
  if (size < 2) return [is_kept = !share.is_held](int64_t /*index*/) { return is_kept; };
  const Stretches stretches{size, count_held_out(size, share.held_fraction), share.random};
  return [stretches, side = share.is_held, stretch = int64_t{0}](int64_t index) mutable {
    const bool is_held = stretch < stretches.count && index == stretches.held_row(stretch);
    stretch += is_held ? 1 : 0;
    return is_held == side;
  };
}

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(environment("TMPDIR").value_or("/tmp") + "/hone-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) {
      throw Error("{}: cannot write: {}; set HONE_CACHE to a folder that you can write to", path_,
                  std::strerror(errno));
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path path() const { return path_; }

 private:
  std::string path_;
};

Stored temporary_rows(const Write& write, std::string_view reason) {
  log::warn("{}; tokenising into a temporary folder; set HONE_CACHE to keep the tokens", reason);
  const TemporaryFolder folder;
  StoreWriter writer(folder.path());
  write(writer);
  return open_written(folder.path());
}

File lock_entry(const fs::path& entry) {
  File lock = hub::lock_of_entry(entry);
  if (!lock.try_lock()) {
    log::info("waiting for another process that is tokenising the same data");
    lock.lock();
  }
  make_folders(entry);
  return lock;
}

}  // namespace

void write_rows(StoreWriter& writer, std::span<const fs::path> files, const Settings& settings,
                int threads, const Share& share, const std::stop_token& stop) {
  Packer packer(settings, [&](const Example& row, int32_t cut) { writer.add(row, cut); });
  const ColumnUse columns = read_documents(
      files, settings, threads, choice_of(share, files, settings), [&](Document document) {
        if (stop.stop_requested()) throw Error("the rows are no longer needed");
        packer.add(std::move(document));
      });
  writer.finish(packer.finish(), columns);
}

Stored cached_rows(std::span<const fs::path> files, const Settings& settings, int threads,
                   const Share& share) {
  Digest recipe;
  recipe.add(settings.fingerprint(), share.held_fraction, share.random.bits(0), share.is_held);
  for (const fs::path& file : files) {
    if (settings.keeps_rows) recipe.add(file.string());  // Each row names its file.
  }
  return cached(files, recipe.hex(),
                [&](StoreWriter& writer) { write_rows(writer, files, settings, threads, share); });
}

Stored cached(std::span<const fs::path> files, const std::string& recipe, const Write& write) {
  const std::string content = hash_files(files);
  const std::optional<fs::path> root = cache_folder();
  if (!root) return temporary_rows(write, "there is no home folder");
  const fs::path entry = *root / "tokens" / Digest().add(kCacheVersion, content, recipe).hex();
  const fs::path rows = entry / "rows";
  if (auto stored = open_store(rows)) return *std::move(stored);

  std::optional<File> lock;
  try {
    lock = lock_entry(entry);
  } catch (const Error& error) {
    return temporary_rows(write, error.what());
  }
  if (auto stored = open_store(rows)) return *std::move(stored);
  remove_leftovers(entry);
  if (fs::exists(rows)) {
    log::warn("{}: the cached tokens are damaged; tokenising again", rows.string());
    remove_folder_atomically(rows);
  }
  StagedFolder staged(rows);
  {
    StoreWriter writer(staged.path());
    write(writer);
  }
  if (hash_files(files) != content) {
    throw InputError("{}: the data changed while it was read; run the command again",
                     files.front().string());
  }
  staged.commit();
  return open_written(rows);
}

}  // namespace hone::data
