#include "hone/hub/dataset.h"

#include <nlohmann/json.hpp>

#include <mutex>

#include "hone/base/json.h"
#include "hone/base/log.h"
#include "hone/hub/dataset_splits.h"
#include "hone/hub/remote.h"
#include "hone/hub/selection.h"

namespace hone::hub {

namespace {

struct DatasetAddress {
  ModelId id;
  std::string path;
  SplitRequest request;
};

DatasetAddress parse_dataset_address(const std::string& address, bool held_out) {
  DatasetAddress parsed{.request = {.held_out = held_out}};
  std::string rest = address;
  take_split_options(rest, parsed.request);
  rest.erase(0, rest.starts_with("hf://datasets/") ? 14 : 5);
  size_t end = rest.find('/', rest.find('/') + 1);
  // The hub's own references have two slashes: refs/convert/parquet, refs/pr/1.
  if (rest.substr(0, end).ends_with("@refs") && end != std::string::npos) {
    end = rest.find('/', rest.find('/', end + 1) + 1);
  }
  parsed.id = parse_model_id(rest.substr(0, end));
  parsed.id.is_dataset = true;
  if (end != std::string::npos) parsed.path = rest.substr(end + 1);
  if (!parsed.path.empty() && parsed.request.is_stated()) {
    throw InputError("{}: name files or a split, but not both", address);
  }
  return parsed;
}

// From the hub, or failing that as it was last seen.
Listing find_listing(const Settings& settings, const ModelId& id, const ModelCache& cache,
                     Remote& remote) {
  const std::optional<std::string> commit = cache.commit_for(id.revision);
  std::optional<Listing> seen;
  if (commit && fs::exists(cache.file_list(*commit))) {
    const Json saved = read_json_object(cache.file_list(*commit));
    seen = Listing{*commit, saved.at("files")};
    for (const Json& entry : saved.value("tree", Json::array()))
      seen->tree[entry.at(0)] = {entry.at(1), entry.at(2)};
  }
  if (seen && (settings.offline || is_commit(id.revision))) return *seen;
  if (settings.offline) {
    throw InputError("{}: the data set is not in {}; unset HF_HUB_OFFLINE to download it",
                     id.text(), settings.cache.string());
  }
  Listing listing;
  try {
    listing =
        remote.list(id.revision, seen ? Remote::Patience::kOneQuickTry : Remote::Patience::kRetry);
    if (seen && commit == listing.commit && !seen->tree.empty()) return *seen;
    remote.add_tree(listing);
  } catch (const NetworkError& error) {
    if (!seen) throw;
    log::warn("{}; using the cached copy", error.what());
    return *seen;
  }
  if (commit != listing.commit || !seen || !listing.tree.empty()) {
    Json tree = Json::array();
    for (const auto& [name, entry] : listing.tree) tree.push_back({name, entry.size, entry.hash});
    make_folders(cache.file_list(listing.commit).parent_path());
    write_json(cache.file_list(listing.commit), {{"files", listing.files}, {"tree", tree}});
    cache.remember_revision(id.revision, listing.commit);
  }
  return listing;
}

// One commit of a data set.
struct DatasetCommit {
  DatasetCommit(std::string given, ModelId name)
      : address(std::move(given)),
        id(std::move(name)),
        cache(settings.cache, id.name, "datasets"),
        remote(settings, id),
        listing(find_listing(settings, id, cache, remote)) {}

  // Where the cache has it, or will.
  fs::path place_of(const std::string& file) const {
    check_name(address, file);
    if (settings.offline && !cache.holds(listing.commit, file)) {
      throw InputError("{}: the cache lacks {}; unset HF_HUB_OFFLINE to download it", address,
                       file);
    }
    return cache.snapshot(listing.commit) / file;
  }

  fs::path fetch(const std::string& file) {
    const std::scoped_lock lock(mutex);
    fs::path place = place_of(file);
    remote.fetch(cache, listing.commit, file);
    return place;
  }

  void copy(const std::string& file, const fs::path& destination) {
    const std::scoped_lock lock(mutex);
    if (const fs::path place = place_of(file); fs::exists(place)) {
      fs::create_symlink(fs::absolute(place), destination);
    } else {
      remote.copy(listing.commit, file, destination);
    }
  }

  std::string address;
  ModelId id;
  Settings settings = Settings::from_environment();
  ModelCache cache;
  Remote remote;
  Listing listing;
  std::mutex mutex;
};

}  // namespace

std::vector<DataFile> list_dataset(const std::string& address, const IsData& is_data,
                                   bool held_out) {
  const auto [id, path, request] = parse_dataset_address(address, held_out);
  const auto dataset = std::make_shared<DatasetCommit>(address, id);
  const auto& [commit, files, tree] = dataset->listing;
  FileNames chosen;
  if (path.empty()) {
    const std::string card =
        files.contains("README.md") ? read_file(dataset->fetch("README.md")) : "";
    chosen = files_of_split(address, select_files(files, "", is_data), card, request);
  } else {
    chosen = select_files(files, path, is_data);
  }
  if (chosen.empty())
    throw InputError("{}: the data set has no such data file; check the address", address);
  std::vector<DataFile> listed;
  for (const std::string& file : chosen) {
    const TreeEntry entry = tree.contains(file) ? tree.at(file) : TreeEntry{};
    listed.push_back({file, fmt::format("hf://{}/{}", id.name, file), entry.size,
                      entry.hash.empty() ? fmt::format("{}/{}", commit, file) : entry.hash,
                      std::bind_front(&DatasetCommit::fetch, dataset, file),
                      std::bind_front(&DatasetCommit::copy, dataset, file)});
  }
  return listed;
}

}  // namespace hone::hub
