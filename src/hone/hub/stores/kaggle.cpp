#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "hone/base/base64.h"
#include "hone/base/strings.h"
#include "hone/config/dotenv.h"
#include "hone/config/text_file.h"
#include "hone/hub/digests.h"
#include "hone/hub/stores/fields.h"
#include "hone/hub/stores/store.h"
#include "hone/hub/stores/unpack.h"

namespace hone::hub {

namespace {

// What the API calls things, for models and for data sets.
struct KaggleNames {
  const char* service;
  const char* describe;
  const char* latest_version;
  const char* version;
  const char* list;
  const char* files;
  const char* size;
  const char* download;
  const char* file;
};

constexpr KaggleNames kModels = {"models.ModelApiService",
                                 "GetModelInstance",
                                 "versionNumber",
                                 "versionNumber",
                                 "ListModelInstanceVersionFiles",
                                 "files",
                                 "size",
                                 "DownloadModelInstanceVersion",
                                 "path"};
constexpr KaggleNames kDatasets = {"datasets.DatasetApiService",
                                   "GetDataset",
                                   "currentVersionNumber",
                                   "datasetVersionNumber",
                                   "ListDatasetFiles",
                                   "datasetFiles",
                                   "totalBytes",
                                   "DownloadDataset",
                                   "fileName"};

Credentials kaggle_credentials() {
  // In the order of Kaggle's own client.
  const auto token = environment("KAGGLE_API_TOKEN");
  const bool is_own = config::is_set_outside_dotenv("KAGGLE_API_TOKEN");
  const auto token_in = [](const fs::path& file) {
    std::error_code absent;
    if (!fs::is_regular_file(file, absent)) return std::string();
    return checked_secret(config::read_text_file(file), file.string());
  };
  if (token) {
    const std::string saved = is_own ? token_in(*token) : "";
    return Credentials::bearer(saved.empty() ? checked_secret(*token, "KAGGLE_API_TOKEN") : saved,
                               is_own);
  }
  for (const char* file : {"~/.kaggle/access_token", "~/.kaggle/access_token.txt"}) {
    if (const std::string saved = token_in(config::expand_home(file)); !saved.empty())
      return Credentials::bearer(saved);
  }
  std::string user = environment("KAGGLE_USERNAME").value_or("");
  std::string key = environment("KAGGLE_KEY").value_or("");
  if (user.empty() != key.empty()) {
    throw InputError("{}: missing; set both KAGGLE_USERNAME and KAGGLE_KEY",
                     key.empty() ? "KAGGLE_KEY" : "KAGGLE_USERNAME");
  }
  const bool are_private = user.empty() || config::is_set_outside_dotenv("KAGGLE_USERNAME") ||
                           config::is_set_outside_dotenv("KAGGLE_KEY");
  const fs::path file =
      fs::path(config::expand_home(
          config::variable_or_dotenv("KAGGLE_CONFIG_DIR").value_or("~/.kaggle"))) /
      "kaggle.json";
  if (std::error_code ignored; user.empty() && fs::is_regular_file(file, ignored)) {
    const Fields saved(config::read_text_file(file));
    user = saved.text("username");
    key = saved.text("key");
  }
  if (user.empty()) return Credentials::none();
  return {.authorization = [pair = fmt::format("{}:{}", trim(user),
                                               trim(key))] { return "Basic " + to_base64(pair); },
          .are_private = are_private};
}

// The files lie in Google's storage, which states their hashes as it sends them.
bool has_stated_md5(const MappedFile& content, const Response& response) {
  const std::string hashes = response.header("x-goog-hash");
  const size_t at = hashes.find("md5=");
  if (at == std::string::npos) return true;
  return hashes.substr(at + 4).starts_with(
      to_base64(digest(Algorithm::kMd5, content.bytes(), &content)));
}

// One version of a model or a data set.
class Kaggle final : public Store {
 public:
  // A `version` of 0 is the latest.
  Kaggle(std::string label, const KaggleNames& names, nlohmann::json handle, int64_t version)
      : label_(std::move(label)),
        names_(names),
        handle_(std::move(handle)),
        endpoint_(endpoint_from("KAGGLE_API_ENDPOINT").value_or("https://api.kaggle.com")),
        client_(endpoint_, checked_for("KAGGLE_API_ENDPOINT", kaggle_credentials())) {
    handle_[names.version] =
        version > 0 ? version : call(names.describe, handle_).number(names.latest_version);
  }

  std::string identity() const override {
    return fmt::format("{} {}", client_.origin(), handle_.dump());
  }

  Objects list(const std::string& prefix) override {
    Objects objects;
    nlohmann::json query = handle_;
    query["pageSize"] = 100;
    while (true) {
      const Fields page = call(names_.list, query);
      for (const Fields& file : page.list(names_.files)) {
        if (file.text("name").starts_with(prefix))
          objects[file.text("name")] = {file.number(names_.size)};
      }
      const std::string next = page.text("nextPageToken");
      if (next.empty()) return objects;
      if (query["pageToken"] == next)
        throw NetworkError("{}: the listing does not move on", label_);
      query["pageToken"] = next;
    }
  }

  // A large file of a data set comes zipped, so its size tells nothing until it is all there.
  void get(const std::string& name, const Object& object, const fs::path& destination) override {
    nlohmann::json query = handle_;
    query[names_.file] = name;
    const std::string body = query.dump();
    const fs::path unzipped = destination.string() + ".unzipped";
    RemoteFile file{label_ + "/" + name, request(names_.download, body)};
    if (&names_ == &kModels) file.size = object.size;
    bool was_zipped = false;
    file.is_intact = [&](const MappedFile& content, const Response& last) {
      was_zipped = std::ssize(content.bytes()) != object.size;
      return has_stated_md5(content, last) &&
             (!was_zipped || unzip_first(content.bytes(), object.size, unzipped));
    };
    file.on_refusal = [&](const Response& response) { throw_if_refused(response.status); };
    const fs::path received = destination.string() + ".received";
    download(client_, file, received);
    fs::rename(was_zipped ? unzipped : received, destination);
    fs::remove(received);
  }

 private:
  Request request(const char* method, const std::string& body) const {
    return {.url = fmt::format("{}/v1/{}/{}", endpoint_, names_.service, method),
            .timeout = kStoreTimeout,
            .method = "POST",
            .body = body,
            .headers = {"Content-Type: application/json"}};
  }

  Fields call(const char* method, const nlohmann::json& query) {
    const std::string body = query.dump();
    const auto [response, text] = client_.ask(request(method, body), label_);
    Fields reply(text);
    // A refusal may also come as a code inside an answer of 200.
    throw_if_refused(response.ok() ? reply.number("code") : response.status);
    if (!reply.is_object() || reply.number("code") >= 400) {
      throw NetworkError("{}: not an answer of Kaggle's ({})", label_, response.problem());
    }
    return reply;
  }

  void throw_if_refused(int64_t status) const {
    if (status == 404) throw InputError("{}: Kaggle has no such thing; check the address", label_);
    if (status != 401 && status != 403) return;
    throw InputError(
        "{}: Kaggle refuses (HTTP status {}); accept its terms on its page, and set "
        "KAGGLE_USERNAME and KAGGLE_KEY to those of that account",
        label_, status);
  }

  std::string label_;
  const KaggleNames& names_;
  nlohmann::json handle_;
  std::string endpoint_;
  HttpClient client_;
};

}  // namespace

Place<Store> open_kaggle(const std::string& address) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(std::string_view(address).substr(9), '/')) {
    if (!part.empty()) parts.emplace_back(part.begin(), part.end());
  }
  const bool is_dataset = !parts.empty() && parts[0] == "datasets";
  if (is_dataset || (!parts.empty() && parts[0] == "models")) parts.erase(parts.begin());
  size_t used = is_dataset ? 2 : 4;
  const auto is_slug = [](const std::string& part) { return url_escape(part) == part; };
  if (parts.size() < used || !std::ranges::all_of(parts | std::views::take(used), is_slug)) {
    throw InputError(
        "kaggle://...: write kaggle://OWNER/MODEL/FRAMEWORK/VARIATION[/VERSION] or "
        "kaggle://datasets/OWNER/NAME[/versions/VERSION][/PATH]");
  }

  nlohmann::json handle = {{"ownerSlug", parts[0]},
                           {is_dataset ? "datasetSlug" : "modelSlug", parts[1]}};
  if (!is_dataset) {
    const std::string framework = lowercase(parts[2]);
    if (framework != "transformers" && framework != "pytorch" && framework != "other") {
      throw InputError(
          "{}: the framework `{}` has no safetensors; use the model's `transformers` variation",
          address, parts[2]);
    }
    handle["instanceSlug"] = parts[3];
    handle["framework"] =
        framework == "transformers" ? "MODEL_FRAMEWORK_TRANSFORMERS" : "MODEL_FRAMEWORK_OTHER";
    if (framework == "pytorch") handle["framework"] = "MODEL_FRAMEWORK_PY_TORCH";
  }
  const std::string label = fmt::format("kaggle://{}{}", is_dataset ? "datasets/" : "",
                                        fmt::join(parts | std::views::take(used), "/"));
  const size_t at = is_dataset ? used + 1 : used;
  int64_t version = 0;
  if (at < parts.size() && (!is_dataset || parts[used] == "versions") &&
      parts[at].find_first_not_of("0123456789") == std::string::npos) {
    version = std::strtoll(parts[at].c_str(), nullptr, 10);
    used = at + 1;
  }
  return {std::make_unique<Kaggle>(label, is_dataset ? kDatasets : kModels, handle, version),
          fmt::format("{}", fmt::join(parts | std::views::drop(used), "/"))};
}

}  // namespace hone::hub
