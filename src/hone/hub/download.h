#pragma once

#include "hone/base/files.h"
#include "hone/hub/http.h"

namespace hone::hub {

struct RemoteFile {
  std::string label;  // For messages.
  std::string url;
  std::string etag;  // SHA-256 of a large file; git's SHA-1 of a small one.
  std::optional<int64_t> size;
};

// `destination` appears only once it is whole and checked. What a failure leaves, in
// DESTINATION.incomplete, is resumed by the next call. The caller keeps other writers away.
void download(HttpClient& client, const RemoteFile& file, const fs::path& destination, int timeout);

}  // namespace hone::hub
