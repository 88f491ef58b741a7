#include "hone/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <exception>

#include "hone/base/strings.h"
#include "hone/hub/retries.h"
#include "hone/hub/route.h"

namespace hone::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kMaxConnectSeconds = 30;

struct Transfer {
  CURL* curl;
  const Request& request;
  Response response;
  std::exception_ptr thrown;  // Must not unwind through libcurl.
};

int status_of(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

size_t take_header(char* data, size_t /*one*/, size_t size, void* context) {
  auto& headers = static_cast<Transfer*>(context)->response.headers;
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) headers.clear();  // Those so far were a proxy's.
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    const std::string name = lowercase(line.substr(0, colon));
    // Google sends one such line for each hash.
    std::string& value = headers[name];
    value = (name == "x-goog-hash" ? value + "," : "").append(trim(line.substr(colon + 1)));
  }
  return size;
}

size_t take_body(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  transfer.response.status = status_of(transfer.curl);
  try {
    constexpr size_t kLongestErrorText = 1 << 14;
    if (transfer.response.ok()) {
      if (transfer.request.on_body) transfer.request.on_body(transfer.response, {data, size});
    } else if (transfer.response.error_text.size() < kLongestErrorText) {
      transfer.response.error_text.append(data, size);
    }
    return size;
  } catch (...) {
    transfer.thrown = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

// "scheme://host:port", or nothing for what is not a URL.
std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_NO_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return lowercase(text != nullptr ? text : "");
  };
  const std::string port = part(CURLUPART_PORT);
  return part(CURLUPART_SCHEME) + "://" + part(CURLUPART_HOST) + (port.empty() ? "" : ":" + port);
}

void set_route(CURL* curl, const Route& route) {
  // Without one, libcurl reads the environment's proxy variables itself.
  curl_easy_setopt(curl, CURLOPT_PROXY, route.proxy ? route.proxy->c_str() : nullptr);
  // What is not named goes back to libcurl's default, which a null would switch off.
  char* usual = nullptr;
  curl_easy_getinfo(curl, CURLINFO_CAINFO, &usual);
  const char* bundle = route.certificate_file ? route.certificate_file->c_str() : usual;
  curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
  curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, bundle);
  curl_easy_getinfo(curl, CURLINFO_CAPATH, &usual);
  curl_easy_setopt(curl, CURLOPT_CAPATH,
                   route.certificate_folder ? route.certificate_folder->c_str() : usual);
}

void record_failure(Response& response, CURLcode code) {
  // The short text, since the long one may quote an address with a password or signature in it.
  response.failure = curl_easy_strerror(code);
  const bool untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  if (untrusted) response.failure += " (SSL_CERT_FILE names the certificates to trust)";
  response.hopeless =
      untrusted || code == CURLE_UNSUPPORTED_PROTOCOL || code == CURLE_URL_MALFORMAT;
}

}  // namespace

std::string Response::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<int64_t> Response::number(const std::string& name) const {
  const std::string text = header(name);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && *end == 0 && value >= 0 ? std::optional(value) : std::nullopt;
}

bool Response::worth_retrying() const {
  return !hopeless && (!failure.empty() || status == 408 || status == 429 || status >= 500);
}

std::string Response::problem() const {
  return failure.empty() ? fmt::format("HTTP status {}", status) : failure;
}

Credentials Credentials::bearer(const std::string& token, bool is_private) {
  if (token.empty()) return {.are_private = is_private};
  return {.authorization = [token] { return "Bearer " + token; }, .are_private = is_private};
}

HttpClient::HttpClient(const std::string& home, Credentials credentials)
    : curl_(curl_easy_init(), curl_easy_cleanup),
      origin_(origin_of(home)),
      credentials_(std::move(credentials)) {
  require(curl_ != nullptr, "libcurl did not start");
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "hone/" HONE_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);  // A timeout does not wait for a stuck resolver.
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
  credentials_.are_private |= home.find('@') != std::string::npos;
}

Response HttpClient::send(const Request& request) {
  std::string url = request.url;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    Response response = send_once(request, url, hop > 0);
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    if (next == nullptr || response.status / 100 != 3 || !response.failure.empty()) return response;
    if (!request.method.empty() && request.method != "POST") return response;
    if (request.on_redirect && !request.on_redirect(response)) return response;
    if (url.starts_with("https:") && !origin_of(next).starts_with("https:")) {
      return {.failure = "redirected from HTTPS to plain HTTP", .hopeless = true};
    }
    url = next;
  }
  return {.failure = "too many redirects", .hopeless = true};
}

HttpClient::Answer HttpClient::ask(Request request, const std::string& subject) {
  constexpr size_t kLongestAnswer = size_t{64} << 20;
  Answer answer;
  request.on_body = [&](const Response& /*response*/, std::string_view piece) {
    answer.text += piece;
    if (answer.text.size() > kLongestAnswer) throw NetworkError("{}: an endless answer", subject);
  };
  for (Retries retries(subject);; answer.text.clear()) {
    answer.response = send(request);
    if (answer.response.failure.empty() && !answer.response.worth_retrying()) return answer;
    retries.wait_after(answer.response);
  }
}

Response HttpClient::send_once(const Request& request, const std::string& url, bool redirected) {
  // Sizes, hashes and ranges are those of the bytes as stored.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(
          nullptr, request.accepts_gzip ? "Accept-Encoding: gzip" : "Accept-Encoding: identity"),
      curl_slist_free_all);
  const auto add = [&](const std::string& line) { curl_slist_append(headers.get(), line.c_str()); };
  const bool at_home = origin_of(url) == origin_;
  if (at_home && credentials_.authorization) {
    if (const std::string value = credentials_.authorization(); !value.empty()) {
      add("Authorization: " + value);
    }
  }
  if (at_home) std::ranges::for_each(request.headers, add);
  add("Expect:");

  CURL* curl = curl_.get();
  if (request.from > 0) {
    curl_slist_append(headers.get(), fmt::format("Range: bytes={}-", request.from).c_str());
  }
  Transfer transfer{curl, request};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  set_route(curl, route_to(url, credentials_.are_private));
  const bool is_plain = request.method.empty() || redirected;
  curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, is_plain ? nullptr : request.method.c_str());
  if (is_plain && !request.on_body) curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
  if (!is_plain && request.method != "DELETE") {
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE,
                     static_cast<curl_off_t>(request.body.size()));
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.body.empty() ? "" : request.body.data());
  }
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT,
                   long{std::min(request.timeout, kMaxConnectSeconds)});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{request.timeout});
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  const CURLcode code = curl_easy_perform(curl);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  transfer.response.status = status_of(curl);
  if (code != CURLE_OK) record_failure(transfer.response, code);
  return std::move(transfer.response);
}

std::string url_escape(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) || c == '-' || c == '.' || c == '_' || c == '~' ||
                       keep.find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace hone::hub
