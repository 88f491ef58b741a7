#pragma once

#include "hone/hub/download.h"
#include "hone/hub/listings.h"
#include "hone/hub/settings.h"
#include "hone/hub/source.h"

namespace hone::hub {

// One model or data set on the hub. A refusal is an InputError, and any other failure a
// NetworkError.
class Remote {
 public:
  Remote(const Settings& settings, ModelId id);

  enum class Patience { kOneQuickTry, kRetry };
  Listing list(const std::string& revision, Patience patience);
  // A repository's description need not name all its files. Its tree does, with their sizes.
  void add_tree(Listing& listing);

  // Puts the file in the commit's snapshot, downloading only content that the cache lacks.
  void fetch(const ModelCache& cache, const std::string& commit, const std::string& file);

  // Leaves the cache alone.
  void copy(const std::string& commit, const std::string& file, const fs::path& destination);

 private:
  struct Located {
    RemoteFile file;
    std::string etag;
  };

  Located look_up(const std::string& commit, const std::string& file);
  void throw_if_refused(const Response& response) const;

  const Settings& settings_;
  ModelId id_;
  HttpClient client_;
};

}  // namespace hone::hub
