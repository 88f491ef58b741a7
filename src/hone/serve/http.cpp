#include "hone/serve/http.h"

// The library's own 5 would make a burst of clients wait for their connections.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>

#include <cerrno>
#include <cstring>
#include <thread>

#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/serve/api_error.h"

namespace hone::serve {
namespace {

using Handling = httplib::Server::HandlerResponse;

constexpr const char* kJsonType = "application/json";
// Beyond these, a connection that finds no free thread is closed.
constexpr size_t kMostWaitingConnections = 512;
// The openai client drops an idle connection after 5 seconds. Closing first would race with it.
constexpr time_t kIdleSeconds = 8;
constexpr time_t kStallSeconds = 10;

HttpRequest head_of(const httplib::Request& request) {
  return {.method = request.method,
          .path = request.path,
          .authorization = request.get_header_value("Authorization"),
          .host = request.get_header_value("Host"),
          .origin = request.get_header_value("Origin"),
          .is_abandoned = request.is_connection_closed};
}

// The log gets the status alone: a path or a message may quote a key or a prompt.
void send_error(httplib::Response& response, const ApiError& error) {
  response.status = error.status();
  response.set_content(error.body(), kJsonType);
  if (error.status() == 401) response.set_header("WWW-Authenticate", "Bearer");
  if (error.status() == 429) response.set_header("Retry-After", "1");
  log::info("refused a request: {} {}", error.status(), httplib::status_message(error.status()));
}

void send_answer(httplib::Response& response, HttpResponse answer) {
  if (!answer.stream) {
    response.set_content(std::move(answer.json), kJsonType);
    return;
  }
  response.set_header("Cache-Control", "no-cache");
  response.set_chunked_content_provider(
      "text/event-stream",
      [stream = std::move(answer.stream)](size_t /*offset*/, httplib::DataSink& sink) {
        try {
          stream([&](const std::string& data) {
            const std::string event = "data: " + data + "\n\n";
            return sink.write(event.data(), event.size());
          });
        } catch (const std::exception& error) {  // The library would let it end the process.
          log::warn("a stream failed: {}", error.what());
          return false;
        }
        sink.done();
        return true;
      });
}

ApiError too_large(int64_t max_bytes) {
  return {{413, nullptr, "request_too_large"},
          "the request has more than {} bytes; send less, or raise --max-request-bytes",
          format_count(max_bytes)};
}

}  // namespace

struct HttpServer::State {
  httplib::Server server;
  std::string host;
  int port = 0;
  int64_t max_body_bytes = 0;
  Handlers handlers;

  // It must not throw: the library also calls it where nothing would catch.
  Handling screen(const httplib::Request& request, httplib::Response& response) const {
    try {
      handlers.screen(head_of(request));
      if (request.get_header_value_u64("Content-Length") > static_cast<size_t>(max_body_bytes))
        throw too_large(max_body_bytes);
      if (request.is_multipart_form_data()) throw ApiError({415}, "the body must be JSON");
      return Handling::Unhandled;
    } catch (const ApiError& error) {
      send_error(response, error);
      return Handling::Handled;
    }
  }

  // Read here, since the library would take what `curl -d` sends for a form.
  void post(const httplib::Request& request, httplib::Response& response,
            const httplib::ContentReader& read) const {
    HttpRequest whole = head_of(request);
    const bool is_whole = read([&](const char* bytes, size_t count) {
      whole.body.append(bytes, count);
      return std::ssize(whole.body) <= max_body_bytes;
    });
    if (response.status == 413 || std::ssize(whole.body) > max_body_bytes) {
      response.status = 413;  // The library drops any body that goes with this one.
      return;
    }
    if (!is_whole) throw ApiError({}, "the body is cut short or compressed; send plain JSON");
    send_answer(response, handlers.answer(whole));
  }

  // For the statuses that the library chose.
  void explain(httplib::Response& response) const {
    if (!response.body.empty()) return;
    send_error(response, response.status == 413
                             ? too_large(max_body_bytes)
                             : ApiError({response.status}, "the HTTP request is not acceptable"));
  }
};

HttpServer::HttpServer(const std::string& host, int port, int64_t max_body_bytes)
    : state_(std::make_unique<State>()) {
  httplib::Server& server = state_->server;
  // Not the library's SO_REUSEPORT, with which a second server would take half of the requests.
  server.set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  server.set_tcp_nodelay(true);
  server.set_keep_alive_timeout(kIdleSeconds);
  server.set_read_timeout(kStallSeconds);
  server.set_write_timeout(kStallSeconds);
  server.set_payload_max_length(max_body_bytes);
  state_->host = host;
  state_->max_body_bytes = max_body_bytes;
  state_->port = port == 0 ? server.bind_to_any_port(host) : port;
  if (port == 0 ? state_->port < 0 : !server.bind_to_port(host, port)) {
    throw InputError("cannot listen on {}, port {}: {}; choose another --port or --host", host,
                     port, std::strerror(errno));
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  const std::string& host = state_->host;
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return fmt::format("http://{}:{}", is_ipv6 ? "[" + host + "]" : host, state_->port);
}

void HttpServer::serve_during(Handlers handlers, int64_t connections,
                              const std::function<void()>& work) {
  using Request = const httplib::Request&;
  using Response = httplib::Response&;
  State& state = *state_;
  state.handlers = std::move(handlers);
  httplib::Server& server = state.server;
  // All at the start: a pool that grows can leave a connection waiting behind a long answer.
  server.new_task_queue = [connections] {
    return new httplib::ThreadPool(connections, connections, kMostWaitingConnections);
  };
  server.set_pre_routing_handler(
      [&state](Request request, Response response) { return state.screen(request, response); });
  server.Get("/.*", [&state](Request request, Response response) {
    send_answer(response, state.handlers.answer(head_of(request)));
  });
  server.Post("/.*",
              [&state](Request request, Response response, const httplib::ContentReader& read) {
                state.post(request, response, read);
              });
  server.set_error_handler(
      [&state](Request /*request*/, Response response) { state.explain(response); });
  server.set_exception_handler(
      [](Request /*request*/, Response response, const std::exception_ptr& failure) {
        try {
          std::rethrow_exception(failure);
        } catch (const ApiError& error) {
          send_error(response, error);
        } catch (const std::exception& error) {
          send_error(response, ApiError({500}, "{}", error.what()));
        }
      });
  const std::jthread listener([&server](const std::stop_token& token) {
    const std::stop_callback on_stop(token, [&server] { server.stop(); });
    server.listen_after_bind();
  });
  server.wait_until_ready();
  work();
}

}  // namespace hone::serve
