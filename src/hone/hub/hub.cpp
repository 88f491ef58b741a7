#include "hone/hub/hub.h"

#include <fmt/ranges.h>

#include <map>
#include <mutex>

#include "hone/base/log.h"
#include "hone/config/text_file.h"
#include "hone/hub/dataset.h"
#include "hone/hub/needs.h"
#include "hone/hub/remote.h"
#include "hone/hub/stores/snapshot.h"

namespace hone::hub {
namespace {

// What this process has settled about a revision.
struct Resolution {
  std::optional<std::string> commit;
  std::optional<Listing> listing;
  bool hub_failed = false;
};

class Fetcher {
 public:
  Fetcher(const Settings& settings, const ModelId& id, Resolution& resolution)
      : settings_(settings),
        id_(id),
        resolution_(resolution),
        cache_(settings.cache, id.name),
        remote_(settings, id) {}

  fs::path fetch(Need need) {
    if (!resolution_.listing) {
      const auto commit = resolution_.commit ? resolution_.commit : cache_.commit_for(id_.revision);
      const Gaps gaps = commit ? gaps_in_cache(cache_, *commit, need) : Gaps{{"the model"}};
      if (settle_for_cache(gaps)) {
        if (!gaps.unsure.empty()) {
          log::warn("{}: going on without {}, which the model may or may not have", id_.text(),
                    fmt::join(gaps.unsure, ", "));
        }
        resolution_.commit = commit;
        return cache_.snapshot(*commit);
      }
    }
    const Listing& listing = *resolution_.listing;
    const auto fetch_file = [&](const std::string& file) {
      remote_.fetch(cache_, listing.commit, file);
      return cache_.snapshot(listing.commit) / file;
    };
    const auto note = [&](const std::string& file) {
      cache_.remember_absent(listing.commit, file);
    };
    fetch_needed({id_.text(), listing.files, fetch_file, note}, need);
    make_folders(cache_.snapshot(listing.commit));
    cache_.remember_revision(id_.revision, listing.commit);
    return cache_.snapshot(listing.commit);
  }

 private:
  // If not, the hub's listing is in hand afterwards.
  bool settle_for_cache(const Gaps& gaps) {
    const bool usable = gaps.lacking.empty();
    if (settings_.offline && !usable) {
      throw InputError(
          "{}: no such folder, and the cache in {} lacks {}; unset HF_HUB_OFFLINE to "
          "download it",
          id_.text(), settings_.cache.string(), gaps.lacking[0]);
    }
    const bool certain = is_commit(id_.revision) && gaps.unsure.empty();
    if (usable && (certain || settings_.offline || resolution_.hub_failed)) return true;
    try {
      resolution_.listing =
          remote_.list(resolution_.commit.value_or(id_.revision),
                       usable ? Remote::Patience::kOneQuickTry : Remote::Patience::kRetry);
      return false;
    } catch (const Error& error) {
      if (!usable) throw;
      log::warn("{}; using the cached copy", error.what());
      resolution_.hub_failed = true;
      return true;
    }
  }

  const Settings& settings_;
  const ModelId& id_;
  Resolution& resolution_;
  ModelCache cache_;
  Remote remote_;
};

}  // namespace

fs::path fetch(const std::string& source, Need need) {
  fs::path folder = config::expand_home(source);
  std::error_code ignored;
  if (fs::is_directory(folder, ignored)) return folder;
  if (is_store_address(source)) return fetch_model_from_store(source, need);
  const ModelId id = parse_model_id(folder.string());
  const Settings settings = Settings::from_environment();

  static std::mutex mutex;
  static std::map<std::string, Resolution> resolutions;
  const std::scoped_lock lock(mutex);
  try {
    return Fetcher(settings, id, resolutions[id.text()]).fetch(need);
  } catch (const RateLimited& error) {
    throw Error("{}; run the command again later, or set HF_TOKEN for a higher limit",
                error.what());
  } catch (const NetworkError& error) {
    if (fs::is_directory(folder.parent_path(), ignored)) {
      throw InputError("{}: no such folder; check the path (as a hub id: {})", source,
                       error.what());
    }
    throw Error("{}; check the network and HF_ENDPOINT, then run the command again", error.what());
  }
}

std::vector<DataFile> list_data(const std::string& address, const IsData& is_data, bool held_out) {
  static std::mutex mutex;
  // Never destroyed: at exit, a store's library goes first.
  static auto& listed = *new std::map<std::pair<std::string, bool>, std::vector<DataFile>>;
  const std::scoped_lock lock(mutex);
  std::vector<DataFile>& files = listed[{address, held_out}];
  if (!files.empty()) return files;
  if (address.starts_with("hf://")) return files = list_dataset(address, is_data, held_out);
  if (is_store_address(address)) return files = list_data_in_store(address, is_data);
  // The rest of an address may hold a password.
  throw InputError("{}://...: an address of data starts with hf://, gs://, s3:// or kaggle://",
                   address.substr(0, address.find(':')));
}

fs::path open_run(const std::string& output_dir) {
  return is_address(output_dir) ? fetch_run_from_store(output_dir) : fs::path(output_dir);
}

std::optional<std::string> commit_of(const fs::path& snapshot) {
  const fs::path folder = (snapshot / "").lexically_normal().parent_path();
  const fs::path model = folder.parent_path().parent_path();
  const bool in_cache = folder.parent_path().filename() == "snapshots" &&
                        model.filename().string().starts_with("models--");
  std::string commit = folder.filename().string();
  return in_cache && is_commit(commit) ? std::optional(commit) : std::nullopt;
}

}  // namespace hone::hub
