#include "hone/serve/access.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>

#include "hone/base/strings.h"
#include "hone/config/text_file.h"
#include "hone/hub/digests.h"
#include "hone/serve/api_error.h"

namespace hone::serve {
namespace {

constexpr const char* kKeyVariable = "HONE_API_KEY";

bool is_loopback(const sockaddr* address) {
  if (address->sa_family == AF_INET)
    return ntohl(reinterpret_cast<const sockaddr_in*>(address)->sin_addr.s_addr) >> 24 == 127;
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr);
}

// Nothing if the host is unknown.
std::optional<bool> is_all_loopback(const std::string& host, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return std::nullopt;
  bool all = true;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next)
    all = all && is_loopback(each->ai_addr);
  freeaddrinfo(found);
  return all;
}

// "::1" for "http://[::1]:8000".
std::string bare_host(std::string_view text) {
  if (const size_t scheme = text.find("://"); scheme != std::string_view::npos)
    text.remove_prefix(scheme + 3);
  if (text.starts_with('[')) return lowercase(text.substr(1, text.find(']') - 1));
  return lowercase(text.substr(0, text.find(':')));
}

std::optional<std::string> read_key(const std::string& file) {
  if (file.empty()) return environment(kKeyVariable);
  try {
    return config::read_text_file(file);
  } catch (const InputError&) {
    // Without the name, which may be the key itself by mistake.
    throw InputError("--api-key-file: cannot read it as text; name a file that holds the key");
  }
}

// Comparing digests takes a time that says nothing about the key.
std::string digest_of(std::string_view key) { return hub::digest(hub::Algorithm::kSha256, key); }

}  // namespace

Access::Access(const std::string& host, const std::string& key_file) : host_(lowercase(host)) {
  const std::optional<bool> loopback = is_all_loopback(host, 0);
  if (!loopback) throw InputError("--host: `{}` is unknown; give an address such as 0.0.0.0", host);
  is_local_ = *loopback;
  if (const std::optional<std::string> text = read_key(key_file)) {
    const std::string_view key = trim(*text);
    if (key.empty() || !std::ranges::all_of(key, [](char c) { return c > ' ' && c <= '~'; })) {
      throw InputError(
          "{}: the key must be one word of ASCII; make one with `openssl rand -hex 24`",
          key_file.empty() ? kKeyVariable : "--api-key-file");
    }
    key_digest_ = digest_of(key);
  } else if (!is_local_) {
    throw InputError(
        "--host: other machines can reach {}, so it needs an API key; set {} or give "
        "--api-key-file",
        host, kKeyVariable);
  }
}

void Access::check(const HttpRequest& request) const {
  if (key_digest_) {
    constexpr std::string_view kScheme = "bearer ";
    const std::string_view header = request.authorization;
    if (lowercase(header.substr(0, kScheme.size())) == kScheme &&
        digest_of(trim(header.substr(kScheme.size()))) == *key_digest_) {
      return;
    }
    throw ApiError({401, nullptr, "invalid_api_key"},
                   "the API key is missing or wrong; send it as `Authorization: Bearer KEY`");
  }
  // A browser lets any web page send requests to this machine, and tells which page in these.
  for (const std::string* header : {&request.host, &request.origin}) {
    const std::string name = bare_host(*header);
    if (header->empty() || name == host_ || name == "localhost") continue;
    if (is_all_loopback(name, AI_NUMERICHOST).value_or(false)) continue;
    throw ApiError({403},
                   "the Host or Origin header names another machine; use localhost, or start the "
                   "server with an API key");
  }
}

}  // namespace hone::serve
