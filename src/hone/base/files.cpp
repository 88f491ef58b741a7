#include "hone/base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <random>
#include <system_error>
#include <utility>
#include <vector>

#include "hone/base/error.h"
#include "hone/base/os/calls.h"
#include "hone/base/own_files.h"

namespace hone {
namespace {

constexpr std::string_view kLeftoverSuffix = ".partial";

[[noreturn]] void fail_writing(const fs::path& path, int code) {
  const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  throw Error("{}: cannot write: {}{}", path.string(), std::strerror(code),
              full ? "; free some disk space and run the command again" : "");
}

// A descriptor for reading that closes itself.
class Readable {
 public:
  explicit Readable(const fs::path& path) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (descriptor_ < 0) {
      throw InputError("{}: {}; check the path", path.string(),
                       errno == ENOENT ? "no such file" : std::strerror(errno));
    }
  }
  Readable(const Readable&) = delete;
  Readable& operator=(const Readable&) = delete;
  ~Readable() { close(descriptor_); }

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

void refuse_folder(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) {
    throw InputError("{}: this is a folder; name a file", path.string());
  }
}

void sync_path(const fs::path& path) {
  // Some network file systems cannot sync a folder and say EINVAL.
  if (fsync(Readable(path).get()) != 0 && errno != EINVAL) fail_writing(path, errno);
}

fs::path hidden_sibling(const fs::path& path) {
  return path.parent_path() / fmt::format(".{}.{:08x}{}", path.filename().string(),
                                          std::random_device()(), kLeftoverSuffix);
}

void rename_durably(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_writing(to, errno);
  sync_path(to.has_parent_path() ? to.parent_path() : ".");
}

}  // namespace

File::File(fs::path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(open(
          path_.c_str(),
          O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::kAppend ? O_APPEND : O_TRUNC), 0666)) {
  if (descriptor_ < 0) fail_writing(path_, errno);
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

void File::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail_writing(path_, errno);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void File::sync() {
  if (fsync(descriptor_) != 0) fail_writing(path_, errno);
}

bool File::try_lock() {
  if (flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  throw Error("{}: cannot lock: {}; use a file system with locks", path_.string(),
              std::strerror(errno));
}

void File::lock() {
  while (flock(descriptor_, LOCK_EX) != 0) {
    if (errno != EINTR) throw Error("{}: cannot lock: {}", path_.string(), std::strerror(errno));
  }
}

MappedFile::MappedFile(const fs::path& path) {
  refuse_folder(path);
  const Readable file(path);
  struct stat status{};
  if (fstat(file.get(), &status) != 0 || !S_ISREG(status.st_mode)) {
    throw InputError("{}: not a regular file; save the content to a file first", path.string());
  }
  if (status.st_size == 0) return;
  void* mapping = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (mapping == MAP_FAILED) throw Error("{}: cannot map: {}", path.string(), std::strerror(errno));
  data_ = static_cast<char*>(mapping);
  size_ = status.st_size;
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) munmap(data_, size_);
}

void MappedFile::evict(std::string_view range) const {
  if (range.empty()) return;
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto begin = static_cast<size_t>(range.data() - data_);
  os::drop_mapped_pages(data_ + begin / page * page, range.size() + begin % page);
}

std::string read_file(const fs::path& path, size_t max_bytes) {
  refuse_folder(path);
  const Readable file(path);
  const auto check_size = [&](size_t bytes) {
    if (bytes <= max_bytes) return;
    throw InputError("{}: larger than the limit of {} bytes; check that this is the right file",
                     path.string(), max_bytes);
  };
  std::string content;
  // A pipe's size shows only as it is read.
  if (struct stat status{}; fstat(file.get(), &status) == 0 && S_ISREG(status.st_mode)) {
    check_size(status.st_size);
    content.reserve(status.st_size);
  }
  std::array<char, 1 << 16> buffer{};
  while (true) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return content;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw InputError("{}: cannot read: {}", path.string(), std::strerror(errno));
    check_size(content.size() + count);
    content.append(buffer.data(), count);
  }
}

void write_file_atomically(const fs::path& path, std::string_view bytes) {
  const fs::path staging = hidden_sibling(path);
  try {
    File file(staging);
    file.write(bytes);
    file.sync();
    rename_durably(staging, path);
  } catch (const Error&) {
    unlink(staging.c_str());
    throw;
  }
}

void make_folders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail_writing(path, error.value());
}

StagedFolder::StagedFolder(fs::path destination) : destination_(std::move(destination)) {
  destination_ = fs::absolute(destination_).lexically_normal();
  if (!destination_.has_filename()) destination_ = destination_.parent_path();
  // A folder that is there stays, since it may be a mount point or a link. Its files then appear
  // one by one.
  staging_ = hidden_sibling(fs::is_directory(destination_) ? destination_ / "new" : destination_);
  make_folders(staging_);
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

void StagedFolder::commit() {
  for (const auto& entry : fs::recursive_directory_iterator(staging_)) sync_path(entry.path());
  sync_path(staging_);
  if (staging_.parent_path() != destination_) {
    rename_durably(staging_, destination_);
    return;
  }
  if (!is_vacant(destination_)) fail_writing(destination_, ENOTEMPTY);
  // A model's config comes last, since it is what says that a model is there.
  std::vector<fs::path> entries(fs::directory_iterator(staging_), {});
  std::ranges::partition(entries, [](const fs::path& entry) {
    return entry.filename() != "config.json" && entry.filename() != "adapter_config.json";
  });
  for (const fs::path& entry : entries) rename_durably(entry, destination_ / entry.filename());
  fs::remove(staging_);
}

void remove_folder_atomically(const fs::path& path) {
  const fs::path hidden = hidden_sibling(path);
  rename_durably(path, hidden);
  fs::remove_all(hidden);
}

// A name that hidden_sibling() gives. Download tools also end theirs in .partial.
bool is_leftover(const fs::path& path) {
  const std::string number = path.stem().extension().string();
  return path.filename().string().starts_with('.') && path.extension() == kLeftoverSuffix &&
         number.size() == 9 && number.find_first_not_of("0123456789abcdef", 1) == std::string::npos;
}

void remove_leftovers(const fs::path& folder) {
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(folder, absent)) {
    if (is_leftover(entry.path())) fs::remove_all(entry.path());
  }
}

}  // namespace hone
