#include "hone/base/base64.h"
#include "hone/config/dotenv.h"
#include "hone/hub/digests.h"
#include "hone/hub/stores/fields.h"
#include "hone/hub/stores/google_credentials.h"
#include "hone/hub/stores/store.h"
#include "hone/hub/stores/unpack.h"

namespace hone::hub {

namespace {

// Beyond this, an upload goes in pieces of it. Google wants a multiple of 256 KiB.
constexpr size_t kChunkBytes = size_t{32} << 20;

// Google's clients take this variable with or without a scheme.
std::optional<std::string> emulator() {
  const std::optional<std::string> host = config::variable_or_dotenv("STORAGE_EMULATOR_HOST");
  if (host && host->find("://") == std::string::npos) return "http://" + *host;
  return endpoint_from("STORAGE_EMULATOR_HOST");
}

Object object_of(const Fields& item) {
  return {item.number("size"), item.text("generation"),
          from_base64(item.text("md5Hash")).value_or(""), item.text("contentEncoding") == "gzip"};
}

// Through the JSON API. Arrow's file system cannot write on a condition, which a run's lease needs,
// and conda-forge has Google's own library only for an older Abseil than libtorch's.
class Gcs final : public Bucket {
 public:
  explicit Gcs(std::string bucket)
      : bucket_(std::move(bucket)),
        endpoint_(emulator().value_or("https://storage.googleapis.com")),
        client_(endpoint_,
                checked_for("STORAGE_EMULATOR_HOST", google_credentials(emulator().has_value()))) {}

  std::string identity() const override {
    return fmt::format("{} {}", label(""), client_.origin());
  }

  Objects list(const std::string& prefix) override {
    Objects objects;
    std::string next;
    do {
      const Fields page(
          call(prefix, {fmt::format("{}?prefix={}{}", objects_url(""), url_escape(prefix),
                                    next.empty() ? "" : "&pageToken=" + url_escape(next))})
              .text);
      const std::string last = std::exchange(next, page.text("nextPageToken"));
      if (!page.is_object() || (!next.empty() && next == last)) {
        throw NetworkError("{}: the answer is not a list of objects", label(prefix));
      }
      for (const Fields& item : page.list("items")) objects[item.text("name")] = object_of(item);
    } while (!next.empty());
    return objects;
  }

  void get(const std::string& name, const Object& object, const fs::path& destination) override {
    const std::string url =
        fmt::format("{}/{}?alt=media{}", objects_url("/download"), url_escape(name),
                    object.version.empty() ? "" : "&generation=" + url_escape(object.version));
    RemoteFile file{label(name), {url, kStoreTimeout}, object.size};
    // An object that was composed of others has no MD5.
    file.is_intact = [&](const MappedFile& content, const Response& /*last*/) {
      return object.md5.empty() || digest(Algorithm::kMd5, content.bytes(), &content) == object.md5;
    };
    file.on_refusal = [&](const Response& response) { throw_if_refused(name, response); };
    // Google would unpack such an object itself, without a size, a hash or ranges.
    file.request.accepts_gzip = object.is_gzipped;
    if (!object.is_gzipped || name.ends_with(".gz")) {
      download(client_, file, destination);
      return;
    }
    const fs::path packed = destination.string() + ".packed";
    const fs::path unpacked = destination.string() + ".unpacked";
    download(client_, file, packed);
    const bool is_whole = gunzip(packed, unpacked);
    fs::remove(packed);
    if (!is_whole)
      throw InputError("{}: marked as gzip, and damaged; upload it again", label(name));
    fs::rename(unpacked, destination);
  }

  std::optional<std::string> put(const std::string& name, const MappedFile& content,
                                 const std::string& replaced) override {
    const std::string md5 = digest(Algorithm::kMd5, content.bytes(), &content);
    const bool is_small = content.bytes().size() <= kChunkBytes;
    Request request{
        .url = fmt::format("{}?uploadType={}&name={}&ifGenerationMatch={}", objects_url("/upload"),
                           is_small ? "media" : "resumable", url_escape(name),
                           replaced.empty() ? "0" : url_escape(replaced)),
        .method = "POST"};
    const std::string description = dump_json({{"md5Hash", to_base64(md5)}});
    request.body = is_small ? content.bytes() : description;
    request.headers = {is_small ? "Content-Type: application/octet-stream"
                                : "Content-Type: application/json"};
    if (is_small) request.headers.push_back("X-Goog-Hash: md5=" + to_base64(md5));
    HttpClient::Answer answer = call(name, request);
    if (answer.response.ok() && !is_small)
      answer = send_chunks(name, answer.response.header("location"), content);
    const auto& [response, text] = answer;
    if (!response.ok()) return std::nullopt;
    const Object stored = object_of(Fields(text));
    if (stored.size != std::ssize(content.bytes()) || (!stored.md5.empty() && stored.md5 != md5)) {
      remove(name);
      throw NetworkError("{}: the upload does not match its hash", label(name));
    }
    return stored.version;
  }

  void remove(const std::string& name) override {
    call(name, {.url = objects_url("") + "/" + url_escape(name), .method = "DELETE"});
  }

 private:
  std::string label(const std::string& name) const {
    return fmt::format("gs://{}/{}", bucket_, name);
  }

  // A resumable upload. After a failure it asks how much has arrived, and goes on from there.
  HttpClient::Answer send_chunks(const std::string& name, const std::string& session,
                                 const MappedFile& content) {
    const std::string_view bytes = content.bytes();
    HttpClient::Answer answer;
    // An emulator may not know its own address.
    Request request{
        .url = objects_url("/upload") + session.substr(std::min(session.find('?'), session.size())),
        .timeout = kStoreTimeout,
        .on_body =
            [&](const Response& /*response*/, std::string_view piece) {
              if (answer.text.size() < kChunkBytes) answer.text += piece;
            },
        .method = "PUT"};
    Retries retries(label(name));
    size_t arrived = 0;
    for (bool is_sure = true;; answer.text.clear()) {
      request.body = bytes.substr(arrived, is_sure ? kChunkBytes : 0);
      request.headers = {fmt::format(
          "Content-Range: bytes {}/{}",
          request.body.empty() ? "*"
                               : fmt::format("{}-{}", arrived, arrived + request.body.size() - 1),
          bytes.size())};
      const Response& response = answer.response = client_.send(request);
      content.evict(request.body);
      if (response.ok() || response.status == 412) return answer;
      if (response.status == 404 || response.status == 410)
        throw Unreachable("{}: Google has forgotten the upload", label(name));
      throw_if_refused(name, response);
      const bool has_sent =
          std::exchange(is_sure, response.status == 308 && response.failure.empty());
      const std::string range = response.header("range");  // bytes=0-LAST
      const size_t before = arrived;
      if (is_sure) {
        arrived = range.empty()
                      ? 0
                      : std::strtoull(range.c_str() + (range.find('-') + 1), nullptr, 10) + 1;
        arrived = std::min(arrived, bytes.size());
      }
      if (arrived > before) {
        retries.note_progress();
      } else if (has_sent || !is_sure) {
        retries.wait_after(is_sure ? Response{.failure = "the upload does not move on"} : response);
      }
    }
  }

  std::string objects_url(const char* service) const {
    return fmt::format("{}{}/storage/v1/b/{}/o", endpoint_, service, bucket_);
  }

  HttpClient::Answer call(const std::string& name, Request request) {
    request.timeout = kStoreTimeout;
    HttpClient::Answer answer = client_.ask(request, label(name));
    const Response& response = answer.response;
    if (response.ok() || (request.method == "DELETE" && response.status == 404) ||
        (request.method == "POST" && response.status == 412))
      return answer;
    if (response.status == 404)
      throw InputError("gs://{}: no such bucket; check its name", bucket_);
    throw_if_refused(name, response);
    throw NetworkError("{}: {}", label(name), response.problem());
  }

  void throw_if_refused(const std::string& name, const Response& response) const {
    if (response.status != 401 && response.status != 403) return;
    throw InputError(
        "{}: Google refuses ({}); run `gcloud auth application-default login`, or set "
        "GOOGLE_APPLICATION_CREDENTIALS to the key of an account that may use it",
        label(name), response.problem());
  }

  std::string bucket_;
  std::string endpoint_;
  HttpClient client_;
};

}  // namespace

std::unique_ptr<Bucket> open_gcs(const std::string& bucket) {
  return std::make_unique<Gcs>(bucket);
}

}  // namespace hone::hub
