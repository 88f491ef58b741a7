#pragma once

#include "hone/base/files.h"
#include "hone/hub/http.h"

namespace hone::hub {

struct RemoteFile {
  std::string label;  // For messages.
  Request request;    // Without `from` and `on_body`.
  std::optional<int64_t> size;
  // Whether the content has the hash that the server states, in `last` or elsewhere. `last` is
  // empty if an earlier call received all of it.
  std::function<bool(const MappedFile& content, const Response& last)> is_intact;
  // May throw a better error for an answer of 400 or above.
  std::function<void(const Response&)> on_refusal;
};

// `destination` appears only once it is whole and checked. What a failure leaves, in
// DESTINATION.incomplete, is resumed by the next call. The caller keeps other writers away.
void download(HttpClient& client, const RemoteFile& file, const fs::path& destination);

}  // namespace hone::hub
