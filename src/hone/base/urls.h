#pragma once

#include <string>
#include <string_view>

// Keys that stand in URLs. A placeholder, such as ${NAME}, is no key.
namespace hone {

inline constexpr std::string_view kRedacted = "REDACTED";

inline bool is_http_url(std::string_view text) {
  return text.starts_with("http://") || text.starts_with("https://");
}

// The text with kRedacted in place of each URL's login, and of each value in the query of an http
// or https URL that may be a key. Only short or wordy values with harmless names stay.
std::string redact_urls(std::string_view text);

// Whether a URL in the text surely has a key: a password, or a long value with a name like api_key.
bool has_key_in_url(std::string_view text);

}  // namespace hone
