#include "hone/hub/cache.h"

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/hub/source.h"

namespace hone::hub {
namespace {

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool try_to_write(const fs::path& path, std::string_view bytes) {
  try {
    make_folders(path.parent_path());
    write_file_atomically(path, bytes);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

ModelCache::ModelCache(const fs::path& root, std::string name, std::string_view kind) {
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = root / fmt::format("{}--{}", kind, name);
  locks_ = root / ".locks" / folder_.filename();
}

std::optional<std::string> ModelCache::commit_for(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!is_file(ref)) return std::nullopt;
  std::string commit(trim(read_file(ref)));
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

bool ModelCache::holds(const std::string& commit, const std::string& file) const {
  return is_file(snapshot(commit) / file);
}

bool ModelCache::known_absent(const std::string& commit, const std::string& file) const {
  return is_file(folder_ / ".no_exist" / commit / file);
}

void ModelCache::remember_revision(const std::string& revision, const std::string& commit) const {
  if (commit_for(revision) != commit) try_to_write(folder_ / "refs" / revision, commit);
}

void ModelCache::remember_absent(const std::string& commit, const std::string& file) const {
  if (!known_absent(commit, file)) try_to_write(folder_ / ".no_exist" / commit / file, "");
}

File ModelCache::lock(const std::string& etag) const {
  make_folders(locks_);
  File file(locks_ / (etag + ".lock"), File::Mode::kAppend);
  if (!file.try_lock()) {
    log::info("waiting for another process that is downloading the same file");
    file.lock();
  }
  return file;
}

void ModelCache::link(const std::string& commit, const std::string& file,
                      const std::string& etag) const {
  if (holds(commit, file)) return;
  const fs::path pointer = snapshot(commit) / file;
  make_folders(pointer.parent_path());
  std::error_code error;
  fs::remove(pointer, error);  // A link whose blob was deleted.
  fs::create_symlink(blob(etag).lexically_relative(pointer.parent_path()), pointer, error);
  if (error) fs::rename(blob(etag), pointer, error);  // A file system without links.
  if (error) throw Error("{}: cannot write: {}", pointer.string(), error.message());
}

}  // namespace hone::hub
