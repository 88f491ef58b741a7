#include "hone/serve/http.h"

// The library's own 5 would make a burst of clients wait for their connections.
#define CPPHTTPLIB_LISTEN_BACKLOG 1024
#include <httplib.h>

#include <cerrno>
#include <cstring>
#include <future>

#include "hone/base/log.h"
#include "hone/base/os/calls.h"
#include "hone/base/stopwatch.h"
#include "hone/base/strings.h"
#include "hone/serve/api_error.h"

namespace hone::serve {
namespace {

using Handling = httplib::Server::HandlerResponse;

constexpr const char* kJsonType = "application/json";
// Beside those that wait for answers: idle ones, slow ones and refusals. One more is closed.
constexpr int64_t kSpareConnections = 768;
constexpr double kSlowestUpload = 10'000;  // Bytes a second, after the first kStallSeconds.
// The openai client drops an idle connection after 5 seconds. Closing first would race with it.
constexpr time_t kIdleSeconds = 8;
constexpr time_t kStallSeconds = 10;

// In a pool, slow clients would keep the others waiting.
class ThreadEach final : public httplib::TaskQueue {
 public:
  explicit ThreadEach(int64_t most) : most_(most) {}

  bool enqueue(std::function<void()> serve) override {
    std::erase_if(threads_, [](const std::future<void>& thread) {
      return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    if (std::ssize(threads_) >= most_) return false;
    try {
      threads_.push_back(std::async(std::launch::async, std::move(serve)));
      return true;
    } catch (const std::system_error&) {
      return false;
    }
  }

  void shutdown() override { threads_.clear(); }

 private:
  int64_t most_;
  std::vector<std::future<void>> threads_;
};

// The library waits for every request that has begun to arrive, however slowly it does.
void cut_connections_on(int port) {
  for (const int descriptor : os::open_descriptors()) {
    std::string address;
    int own_port = -1;
    httplib::detail::get_local_ip_and_port(descriptor, address, own_port);
    if (own_port == port) shutdown(descriptor, SHUT_RDWR);
  }
}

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
    const Stopwatch watch;
    bool is_slow = false;
    const bool is_whole = read([&](const char* bytes, size_t count) {
      whole.body.append(bytes, count);
      is_slow = watch.seconds() > kStallSeconds + std::ssize(whole.body) / kSlowestUpload;
      return !is_slow && std::ssize(whole.body) <= max_body_bytes;
    });
    if (is_slow) throw ApiError({408}, "the body arrives too slowly; send it again");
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
  server.new_task_queue = [connections] { return new ThreadEach(connections + kSpareConnections); };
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
  const std::future<void> listener =
      std::async(std::launch::async, [&server] { server.listen_after_bind(); });
  server.wait_until_ready();
  const auto stop = [&] {
    server.stop();
    if (listener.wait_for(std::chrono::seconds(2)) != std::future_status::ready)
      cut_connections_on(state.port);
  };
  try {
    work();
  } catch (...) {
    stop();
    throw;
  }
  stop();
}

}  // namespace hone::serve
