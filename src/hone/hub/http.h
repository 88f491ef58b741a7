#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hone/base/error.h"

namespace hone::hub {

// The server could not be reached, or did not answer as it should.
class NetworkError : public Error {
 public:
  using Error::Error;
};

// A failure that may pass, such as an outage.
class Unreachable : public NetworkError {
 public:
  using NetworkError::NetworkError;
};

class RateLimited : public Unreachable {
 public:
  using Unreachable::Unreachable;
};

struct Response {
  int status = 0;
  std::map<std::string, std::string> headers;  // By lowercase name.
  std::string failure;                         // Why the transfer broke off, if it did.
  bool hopeless = false;                       // Trying again would break off in the same way.
  std::string error_text;                      // The start of an unsuccessful answer's body.

  std::string header(const std::string& name) const;
  std::optional<int64_t> number(const std::string& name) const;

  bool ok() const { return failure.empty() && status / 100 == 2; }
  bool worth_retrying() const;
  std::string problem() const;
};

struct Request {
  std::string url;
  int timeout = 0;   // Seconds of silence.
  int64_t from = 0;  // The first byte wanted.
  // Gets the pieces of a successful answer. Without it the request is a HEAD.
  std::function<void(const Response&, std::string_view)> on_body;
  // Sees each redirect, and may return false to take it as the answer.
  std::function<bool(const Response&)> on_redirect;

  // Unless empty, in place of GET or HEAD. A redirect of a POST is followed with a GET, and one of
  // any other method is not followed.
  std::string method;
  std::string_view body;
  std::vector<std::string> headers;  // "Name: value"; like credentials, they stay at home.
  bool accepts_gzip = false;         // For what is stored so. It is not unpacked.
};

struct Credentials {
  // The Authorization header's value, or nothing. Asked for each request, since tokens expire.
  std::function<std::string()> authorization;

  // Whether the requests carry something that .env does not hold, and that a server or a proxy of
  // its choice must not see.
  bool are_private = true;

  static Credentials none() { return {.are_private = false}; }
  static Credentials bearer(const std::string& token, bool is_private = true);
};

// Keeps connections open between requests. Credentials go only to the scheme, host and port of
// `home`.
class HttpClient {
 public:
  HttpClient(const std::string& home, Credentials credentials);

  // One attempt. Throws only what the request's own functions throw.
  Response send(const Request& request);

  struct Answer {
    Response response;
    std::string text;
  };
  // Tries again until the server gives an answer that another try would not change, which may be a
  // refusal. Messages start with `subject`.
  Answer ask(Request request, const std::string& subject);

  // Safe to show: it has no user name or password.
  const std::string& origin() const { return origin_; }

 private:
  Response send_once(const Request& request, const std::string& url, bool redirected);

  std::unique_ptr<void, void (*)(void*)> curl_;
  std::string origin_;
  Credentials credentials_;
};

// Percent-encodes all but unreserved characters and those in `keep`.
std::string url_escape(std::string_view text, std::string_view keep = "");

}  // namespace hone::hub
