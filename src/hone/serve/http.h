#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

// All that the server needs of cpp-httplib, whose header is slow to compile.
namespace hone::serve {

struct HttpRequest {
  std::string method;
  std::string path;
  std::string authorization;
  std::string host;
  std::string origin;
  std::string body;
  std::function<bool()> is_abandoned;
};

struct HttpResponse {
  // Sends the data of one server-sent event. False if the client has gone.
  using SendEvent = std::function<bool(const std::string&)>;

  std::string json;
  std::function<void(const SendEvent&)> stream;  // In place of `json`.
};

class HttpServer {
 public:
  // Each runs on a connection's thread, and refuses a request by throwing an ApiError.
  struct Handlers {
    std::function<void(const HttpRequest&)> screen;  // Before the body is read.
    std::function<HttpResponse(const HttpRequest&)> answer;
  };

  // Takes the port, or any free one for 0. Clients wait until it serves.
  HttpServer(const std::string& host, int port, int64_t max_body_bytes);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  std::string url() const;

  // Serves that many connections at once, and some to spare, on other threads, while `work` runs on
  // this one. Returns once every handler has.
  void serve_during(Handlers handlers, int64_t connections, const std::function<void()>& work);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace hone::serve
