#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace hone {

namespace fs = std::filesystem;

// An open file descriptor. Every failure is an Error that names the path and the cause.
class File {
 public:
  enum class Mode { kTruncate, kAppend };

  explicit File(fs::path path, Mode mode = Mode::kTruncate);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  // Unbuffered: what was written survives a killed process, and after sync() a power cut too.
  void write(std::string_view bytes);
  void sync();

  // An exclusive lock that ends with this object or the process, however that ends.
  bool try_lock();
  void lock();

 private:
  fs::path path_;
  int descriptor_;
};

// A whole file, mapped read-only. One that is missing or unreadable is an InputError.
class MappedFile {
 public:
  explicit MappedFile(const fs::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {data_, size_}; }

  // Takes a range that has been read out of the process's resident memory; it stays readable.
  void evict(std::string_view range) const;

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
};

// Throws InputError if the file is missing, unreadable or longer than `max_bytes`.
std::string read_file(const fs::path& path, size_t max_bytes = size_t{1} << 30);

// Readers see the old content or the new, never a part.
void write_file_atomically(const fs::path& path, std::string_view bytes);

void make_folders(const fs::path& path);

// A folder that is filled under a hidden name and appears, whole and synced, on commit().
class StagedFolder {
 public:
  explicit StagedFolder(fs::path destination);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  const fs::path& path() const { return staging_; }

  // The destination must be absent or an empty folder.
  void commit();

 private:
  fs::path destination_;
  fs::path staging_;
};

// Removes a folder so that no kill leaves a part of it under its name.
void remove_folder_atomically(const fs::path& path);

// Removes what killed writers left in `folder`. Call it only while no other writer can be active.
void remove_leftovers(const fs::path& folder);

}  // namespace hone
