#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "hone/base/files.h"
#include "hone/base/hash.h"
#include "hone/data/column_watch.h"
#include "hone/data/dataset.h"
#include "hone/data/packer.h"

// Rows in a folder of files that are mapped rather than read.
namespace hone::data {

struct Stored {
  Dataset dataset;
  Losses losses;
  ColumnUse columns;
  std::string note;  // The writer's own.
};

class StoreWriter {
 public:
  explicit StoreWriter(const fs::path& folder);

  void add(const Example& row, int32_t cut);
  void finish(const Losses& losses, const ColumnUse& columns, const std::string& note = "");

 private:
  // A buffered file that hashes what it is given.
  class Output {
   public:
    explicit Output(const fs::path& path) : file_(path) {}

    void append(std::string_view bytes);
    std::string finish();  // Returns the hash.

   private:
    void flush();

    File file_;
    Hasher hasher_;
    std::string buffer_;
  };

  fs::path folder_;
  Output tokens_;
  Output index_;
  Output labels_;
  Output texts_;
  Output text_ends_;
  int64_t token_count_ = 0;
  int64_t text_bytes_ = 0;
};

// Checks every byte, and gives nothing if the folder is missing or damaged. The dataset outlives
// the removal of the folder.
std::optional<Stored> open_store(const fs::path& folder);
// For a folder that was just written, where that is an Error.
Stored open_written(const fs::path& folder);

}  // namespace hone::data
