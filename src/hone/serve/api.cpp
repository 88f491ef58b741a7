#include "hone/serve/api.h"

#include <ctime>

#include "hone/base/log.h"
#include "hone/base/stopwatch.h"
#include "hone/serve/reply.h"

namespace hone::serve {
namespace {

constexpr std::string_view kChatPath = "/v1/chat/completions";
constexpr std::string_view kCompletionPath = "/v1/completions";
constexpr std::string_view kModelsPath = "/v1/models";
constexpr std::string_view kModelPrefix = "/v1/models/";
constexpr std::string_view kHealthPath = "/health";

void check_route(const HttpRequest& request) {
  const std::string& path = request.path;
  const bool is_post = path == kChatPath || path == kCompletionPath;
  if (!is_post && path != kModelsPath && !path.starts_with(kModelPrefix) && path != kHealthPath) {
    throw ApiError({404, nullptr, "unknown_url"},
                   "no such endpoint; there are {}, {}, {} and {}, so a base URL ends in /v1",
                   kChatPath, kCompletionPath, kModelsPath, kHealthPath);
  }
  const bool reads = request.method == "GET" || request.method == "HEAD";
  if (is_post ? request.method != "POST" : !reads)
    throw ApiError({405}, "this endpoint takes {}", is_post ? "POST" : "GET");
}

// One order, from its acceptance to its last token.
class Exchange {
 public:
  Exchange(Scheduler& scheduler, Order order, const HttpRequest& request)
      : ticket_(scheduler, std::move(order)),
        reply_(ticket_.order()),
        is_abandoned_(request.is_abandoned) {}

  std::string whole() { return follow({}) ? dump_json(reply_.whole()) : std::string(); }

  void stream(const HttpResponse::SendEvent& send) {
    try {
      if (!follow(send)) return;
      if (ticket_.order().streams_usage) send(dump_json(reply_.usage_chunk()));
      send("[DONE]");
    } catch (const ApiError& error) {
      send(error.body());  // The status has gone out already.
    }
  }

 private:
  // False if the client left first.
  bool follow(const HttpResponse::SendEvent& send) {
    bool is_heard = true;
    while (is_heard && !reply_.is_complete()) {
      for (const Piece& piece : ticket_.collect()) {
        for (const Json& chunk : reply_.add(piece)) is_heard = is_heard && send(dump_json(chunk));
      }
      is_heard = is_heard && !is_abandoned_();
    }
    ticket_.give_up();  // Before the client hears of the end, and perhaps asks again.
    log::info("{}: {} tokens in, {} out, {:.2f} s{}",
              ticket_.order().is_chat ? "chat" : "completion", ticket_.order().prompt_tokens(),
              reply_.tokens(), watch_.seconds(), reply_.is_complete() ? "" : "; the client left");
    return reply_.is_complete();
  }

  Stopwatch watch_;
  Scheduler::Ticket ticket_;
  Reply reply_;
  std::function<bool()> is_abandoned_;
};

HttpResponse answer_order(const HttpRequest& request, const Catalog& catalog,
                          Scheduler& scheduler) {
  const auto read = request.path == kChatPath ? read_chat_order : read_completion_order;
  Order order = read(request.body, catalog);
  const bool streams = order.streams;
  const auto exchange = std::make_shared<Exchange>(scheduler, std::move(order), request);
  if (!streams) return {exchange->whole()};
  return {.stream = [exchange](const HttpResponse::SendEvent& send) { exchange->stream(send); }};
}

Json describe_models(std::string_view path, const Catalog& catalog, int64_t created) {
  const auto describe = [&](const Offer& offer) -> Json {
    return {{"id", offer.name},
            {"object", "model"},
            {"created", created},
            {"owned_by", "hone"},
            {"max_model_len", offer.architecture->max_positions}};
  };
  if (path != kModelsPath) return describe(catalog.find(path.substr(kModelPrefix.size())));
  Json models = Json::array();
  std::ranges::transform(catalog.offers, std::back_inserter(models), describe);
  return {{"object", "list"}, {"data", std::move(models)}};
}

}  // namespace

HttpServer::Handlers make_api(const Access& access, const Catalog& catalog, Scheduler& scheduler) {
  const auto screen = [&access](const HttpRequest& request) {
    if (request.path != kHealthPath) access.check(request);  // A cluster's probes have no key.
    check_route(request);
  };
  const auto answer = [&catalog, &scheduler,
                       created = std::time(nullptr)](const HttpRequest& request) -> HttpResponse {
    if (request.method == "POST") return answer_order(request, catalog, scheduler);
    if (request.path != kHealthPath)
      return {dump_json(describe_models(request.path, catalog, created))};
    const auto [running, waiting] = scheduler.load();
    return {dump_json({{"status", "ok"}, {"running", running}, {"waiting", waiting}})};
  };
  return {screen, answer};
}

}  // namespace hone::serve
