#include "hone/hub/remote.h"

#include <algorithm>

#include "hone/hub/digests.h"
#include "hone/hub/retries.h"

namespace hone::hub {
namespace {

constexpr int kQuickSeconds = 3;
constexpr size_t kMaxListingBytes = size_t{64} << 20;

constexpr size_t kFilesOnAPage = 1000;
constexpr int64_t kLargestWithoutXet = 50'000'000'000;

// Of `Link: <URL?QUERY>; rel="next"`. A mirror's URL may name the hub itself.
std::string query_of_next_page(const Response& response) {
  const std::string link = response.header("link");
  const size_t next = link.find("rel=\"next\"");
  const size_t start = next == std::string::npos ? next : link.rfind('?', next);
  return start == std::string::npos ? "" : link.substr(start, link.find('>', start) - start);
}

std::string bare_etag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

// SHA-256 for a large file, and git's SHA-1 for a small one. Some mirrors give an ETag that is no
// hash; the size is then the only check.
bool matches_etag(const MappedFile& file, const std::string& etag) {
  if (is_hex(etag, 64)) return to_hex(digest(Algorithm::kSha256, file.bytes(), &file)) == etag;
  if (!is_hex(etag, 40)) return true;
  const std::string header = fmt::format("blob {}{}", file.bytes().size(), '\0');
  return to_hex(digest(Algorithm::kSha1, file.bytes(), &file, header)) == etag;
}

}  // namespace

Remote::Remote(const Settings& settings, ModelId id)
    : settings_(settings),
      id_(std::move(id)),
      client_(settings.endpoint, Credentials::bearer(settings.token, settings.is_token_private)) {}

Listing Remote::list(const std::string& revision, Patience patience) {
  const bool quick = patience == Patience::kOneQuickTry;
  const std::string subject = fmt::format("{}: asking {}", id_.text(), client_.origin());
  std::string body;
  const Request request{
      .url =
          fmt::format("{}/api/{}/{}{}", settings_.endpoint, id_.is_dataset ? "datasets" : "models",
                      id_.name, revision == "main" ? "" : "/revision/" + url_escape(revision)),
      .timeout = std::min(settings_.metadata_timeout, quick ? kQuickSeconds : INT32_MAX),
      .on_body = [&](const Response& /*response*/, std::string_view piece) {
        body += piece;
        if (body.size() > kMaxListingBytes) throw NetworkError("{}: an endless answer", subject);
      }};
  Retries retries(subject, quick ? 1 : Retries::kAttempts);
  for (Response response = client_.send(request); !response.ok();
       response = client_.send(request)) {
    throw_if_refused(response);
    retries.wait_after(response);
    body.clear();
  }
  std::optional<Listing> listing = parse_listing(body);
  if (!listing) throw NetworkError("{}: the answer is not a model's list of files", subject);
  if (!id_.is_dataset && (listing->files.empty() || listing->files.size() >= kFilesOnAPage))
    add_tree(*listing);
  return *std::move(listing);
}

void Remote::add_tree(Listing& listing) {
  const std::string subject = fmt::format("{}: asking {}", id_.text(), client_.origin());
  const std::string url =
      fmt::format("{}/api/{}/{}/tree/{}", settings_.endpoint,
                  id_.is_dataset ? "datasets" : "models", id_.name, listing.commit);
  std::set<std::string> asked;
  for (std::string query = "?recursive=true&expand=false"; !query.empty();) {
    const auto [response, text] =
        client_.ask({.url = url + query, .timeout = settings_.download_timeout}, subject);
    const bool is_page = response.ok() && parse_tree_page(text, listing.tree);
    if (!is_page && asked.empty()) return;  // Some mirrors have no trees.
    if (!is_page || !asked.insert(query).second)
      throw NetworkError("{}: the list of files breaks off", subject);
    query = query_of_next_page(response);
  }
  for (const auto& [name, entry] : listing.tree) listing.files.insert(name);
}

void Remote::copy(const std::string& commit, const std::string& file, const fs::path& destination) {
  download(client_, look_up(commit, file).file, destination);
}

void Remote::fetch(const ModelCache& cache, const std::string& commit, const std::string& file) {
  if (cache.holds(commit, file)) return;
  const auto [remote, etag] = look_up(commit, file);
  const File lock = cache.lock(etag);
  if (cache.holds(commit, file)) return;
  if (!fs::exists(cache.blob(etag))) download(client_, remote, cache.blob(etag));
  cache.link(commit, file, etag);
}

Remote::Located Remote::look_up(const std::string& commit, const std::string& file) {
  const std::string url =
      fmt::format("{}/{}{}/resolve/{}/{}", settings_.endpoint, id_.is_dataset ? "datasets/" : "",
                  id_.name, commit, url_escape(file, "/"));
  RemoteFile remote{id_.name + "/" + file, {url, settings_.download_timeout}};
  std::string etag;
  // The hub describes a large file as it redirects to a store, whose own ETag means nothing.
  const auto note_link = [&](const Response& response) {
    if (etag.empty()) etag = response.header("x-linked-etag");
    if (!remote.size) remote.size = response.number("x-linked-size");
    return etag.empty() || !remote.size;
  };
  const Request request{
      .url = url, .timeout = settings_.metadata_timeout, .on_redirect = note_link};
  Retries retries(remote.label);
  Response response = client_.send(request);
  for (; !response.failure.empty() || response.status >= 400; response = client_.send(request)) {
    if (response.status != 404) throw_if_refused(response);
    retries.wait_after(response);
  }
  note_link(response);
  etag = bare_etag(etag.empty() ? response.header("etag") : etag);
  if (!remote.size && response.ok()) remote.size = response.number("content-length");
  if (!is_safe_path(etag) || etag.find('/') != std::string::npos) {
    throw NetworkError("{}: the server gave no usable ETag", remote.label);
  }
  if (remote.size > kLargestWithoutXet) {
    throw InputError(
        "{}: the hub sends a file of over 50 GB only through Xet; fetch it with `hf download`, "
        "whose cache hone reads",
        remote.label);
  }
  remote.is_intact = [etag](const MappedFile& content, const Response& /*last*/) {
    return matches_etag(content, etag);
  };
  return {remote, etag};
}

void Remote::throw_if_refused(const Response& response) const {
  if (response.status != 401 && response.status != 403 && response.status != 404) return;
  const std::string code = response.header("x-error-code");
  const std::string page = client_.origin() + (id_.is_dataset ? "/datasets/" : "/") + id_.name;
  const bool has_token = !settings_.token.empty();
  if (settings_.is_token_withheld && response.status != 404) {
    throw InputError(
        "{}: {} has no such {} or wants a token, and yours is not sent to a server that only .env "
        "names; check the spelling, export HF_ENDPOINT, or set HF_TOKEN in .env alone",
        id_.text(), client_.origin(), id_.noun());
  }
  if (code == "GatedRepo") {
    throw InputError("{}: the {} is gated; accept its terms at {}, {}", id_.name, id_.noun(), page,
                     has_token ? "with the account that owns your token (HF_TOKEN), and let that "
                                 "token read gated models"
                               : "then set HF_TOKEN to an access token of that account");
  }
  if (code == "RevisionNotFound") {
    throw InputError("{}: no revision `{}`; see the branches and tags at {}", id_.name,
                     id_.revision, page);
  }
  if (response.header("x-error-message") == "Invalid credentials in Authorization header") {
    throw InputError("{}: the hub rejects your token; set HF_TOKEN to a valid one", id_.name);
  }
  // The hub answers alike for a private model and for none.
  throw InputError(
      "{}: no such folder, and {} has no such {} or keeps it private (HTTP status "
      "{}); check the spelling, or set HF_TOKEN to a token that may read it",
      id_.text(), client_.origin(), id_.noun(), response.status);
}

}  // namespace hone::hub
