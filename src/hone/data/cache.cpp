#include "hone/data/cache.h"

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/machine.h"
#include "hone/base/strings.h"
#include "hone/data/digest.h"
#include "hone/data/documents.h"
#include "hone/data/paths.h"

namespace hone::data {
namespace {

// Raise it with any change to the store's files, or to the tokens that some input gives.
constexpr int kFormatVersion = 2;

std::string hash_files(std::span<const fs::path> files) {
  Digest digest;
  for (const fs::path& file : files) {
    digest.add(format_extension(file), hash_content(MappedFile(file)));
  }
  return digest.hex();
}

void write_rows(std::span<const fs::path> files, const Settings& settings, int threads,
                const fs::path& folder) {
  StoreWriter writer(folder);
  Packer packer(settings, [&](const Example& row, int32_t cut) { writer.add(row, cut); });
  read_documents(files, settings, threads,
                 [&](Document document) { packer.add(std::move(document)); });
  writer.finish(packer.finish());
}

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

Stored temporary_rows(std::span<const fs::path> files, const Settings& settings, int threads,
                      std::string_view reason) {
  log::warn("{}; tokenising into a temporary folder; set HONE_CACHE to keep the tokens", reason);
  const TemporaryFolder folder;
  write_rows(files, settings, threads, folder.path());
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

Stored cached_rows(std::span<const fs::path> files, const Settings& settings, int threads) {
  const std::string content = hash_files(files);
  const std::optional<fs::path> root = cache_folder();
  if (!root) return temporary_rows(files, settings, threads, "there is no home folder");
  const fs::path entry =
      *root / "tokens" / Digest().add(kFormatVersion, content, settings.fingerprint()).hex();
  const fs::path rows = entry / "rows";
  if (auto stored = open_store(rows)) return *std::move(stored);

  std::optional<File> lock;
  try {
    lock = lock_entry(entry);
  } catch (const Error& error) {
    return temporary_rows(files, settings, threads, error.what());
  }
  if (auto stored = open_store(rows)) return *std::move(stored);
  remove_leftovers(entry);
  if (fs::exists(rows)) {
    log::warn("{}: the cached tokens are damaged; tokenising again", rows.string());
    remove_folder_atomically(rows);
  }
  StagedFolder staged(rows);
  write_rows(files, settings, threads, staged.path());
  if (hash_files(files) != content) {
    throw InputError("{}: the data changed while it was read; run the command again",
                     files.front().string());
  }
  staged.commit();
  return open_written(rows);
}

}  // namespace hone::data
