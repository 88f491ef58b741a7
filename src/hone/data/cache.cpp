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

namespace hone::data {
namespace {

// Raise it with any change to the store's files, or to the tokens that some input gives.
constexpr int kFormatVersion = 5;

std::string hash_files(std::span<const fs::path> files) {
  Digest digest;
  for (const fs::path& file : files) {
    digest.add(format_extension(file), hash_content(MappedFile(file)));
  }
  return digest.hex();
}

// What an entry is made from.
struct Recipe {
  std::span<const fs::path> files;
  const Settings& settings;
  int threads;
  const Share& share;

  std::function<bool(int64_t)> choice() const {
    const int64_t size = share.held_fraction > 0 ? count_documents(files, settings) : 0;
    if (size < 2) return [is_kept = !share.is_held](int64_t /*index*/) { return is_kept; };
    const Stretches stretches{size, count_held_out(size, share.held_fraction), share.random};
    return [stretches, side = share.is_held, stretch = int64_t{0}](int64_t index) mutable {
      const bool is_held = stretch < stretches.count && index == stretches.held_row(stretch);
      stretch += is_held ? 1 : 0;
      return is_held == side;
    };
  }

  void write_rows(const fs::path& folder) const {
    StoreWriter writer(folder);
    Packer packer(settings, [&](const Example& row, int32_t cut) { writer.add(row, cut); });
    const ColumnUse columns =
        read_documents(files, settings, threads, choice(),
                       [&](Document document) { packer.add(std::move(document)); });
    writer.finish(packer.finish(), columns);
  }
};

Stored open_written(const fs::path& folder) {
  std::optional<Stored> stored = open_store(folder);
  if (!stored)
    throw Error("{}: cannot read back what was written; check the disk", folder.string());
  return *std::move(stored);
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

Stored temporary_rows(const Recipe& recipe, std::string_view reason) {
  log::warn("{}; tokenising into a temporary folder; set HONE_CACHE to keep the tokens", reason);
  const TemporaryFolder folder;
  recipe.write_rows(folder.path());
  return open_written(folder.path());
}

File lock_entry(const fs::path& entry) {
  make_folders(entry);
  File lock(entry / "lock", File::Mode::kAppend);
  if (!lock.try_lock()) {
    log::info("waiting for another process that is tokenising the same data");
    lock.lock();
  }
  return lock;
}

}  // namespace

Stored cached_rows(std::span<const fs::path> files, const Settings& settings, int threads,
                   const Share& share) {
  const Recipe recipe{files, settings, threads, share};
  const std::string content = hash_files(files);
  const std::optional<fs::path> root = cache_folder();
  if (!root) return temporary_rows(recipe, "there is no home folder");
  Digest name;
  name.add(kFormatVersion, content, settings.fingerprint());
  name.add(share.held_fraction, share.random.bits(0), share.is_held);
  const fs::path entry = *root / "tokens" / name.hex();
  const fs::path rows = entry / "rows";
  if (auto stored = open_store(rows)) return *std::move(stored);

  std::optional<File> lock;
  try {
    lock = lock_entry(entry);
  } catch (const Error& error) {
    return temporary_rows(recipe, error.what());
  }
  if (auto stored = open_store(rows)) return *std::move(stored);
  remove_leftovers(entry);
  if (fs::exists(rows)) {
    log::warn("{}: the cached tokens are damaged; tokenising again", rows.string());
    remove_folder_atomically(rows);
  }
  StagedFolder staged(rows);
  recipe.write_rows(staged.path());
  if (hash_files(files) != content) {
    throw InputError("{}: the data changed while it was read; run the command again",
                     files.front().string());
  }
  staged.commit();
  return open_written(rows);
}

}  // namespace hone::data
