#pragma once

#include <optional>
#include <string>

#include "hone/serve/http.h"

namespace hone::serve {

// Who may ask: whoever has the key or, without one, the programs of this machine.
class Access {
 public:
  // The key is that of `key_file` or else of HONE_API_KEY. An InputError if there is none and
  // `host` can be reached from another machine.
  Access(const std::string& host, const std::string& key_file);

  bool has_key() const { return key_digest_.has_value(); }
  bool is_local() const { return is_local_; }

  // Throws an ApiError.
  void check(const HttpRequest& request) const;

 private:
  std::string host_;
  bool is_local_;
  std::optional<std::string> key_digest_;
};

}  // namespace hone::serve
