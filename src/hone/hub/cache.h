#pragma once

#include <optional>
#include <set>
#include <string>

#include "hone/base/files.h"

namespace hone::hub {

using FileNames = std::set<std::string>;

// One model's part of huggingface_hub's cache:
//
//   models--owner--name/blobs/ETAG              a file's content
//                       snapshots/COMMIT/FILE   a relative link to its blob
//                       refs/REVISION           the commit that the revision last meant
//                       .no_exist/COMMIT/FILE   empty: the commit has no such file
//                       trees/COMMIT.json       the commit's files; only huggingface_hub writes it
//   .locks/models--owner--name/ETAG.lock
class ModelCache {
 public:
  // `kind` starts the folder's name. Data sets and buckets are kept in the same way.
  ModelCache(const fs::path& root, std::string name, std::string_view kind = "models");

  std::optional<std::string> commit_for(const std::string& revision) const;
  fs::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  fs::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  fs::path tree(const std::string& commit) const { return folder_ / "trees" / (commit + ".json"); }

  // hone's own list of the commit's files.
  fs::path file_list(const std::string& commit) const {
    return folder_ / "hone" / (commit + ".json");
  }
  bool holds(const std::string& commit, const std::string& file) const;
  bool known_absent(const std::string& commit, const std::string& file) const;

  // These two only save requests later, so a cache that cannot be written is no error.
  void remember_revision(const std::string& revision, const std::string& commit) const;
  void remember_absent(const std::string& commit, const std::string& file) const;

  // Waits for any other program that is writing the blob.
  File lock(const std::string& etag) const;
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;

 private:
  fs::path folder_;
  fs::path locks_;
};

}  // namespace hone::hub
