#include "hone/hub/stores/snapshot.h"

#include <mutex>
#include <ranges>

#include "hone/base/hash.h"
#include "hone/hub/digests.h"
#include "hone/hub/needs.h"
#include "hone/hub/runs.h"
#include "hone/hub/selection.h"
#include "hone/hub/stores/stored_run.h"

namespace hone::hub {

namespace {

// Some objects of one folder, as they were listed. Each content is kept once, whatever names it.
class Snapshot {
 public:
  Snapshot(std::string label, std::shared_ptr<Store> store, std::string folder, Objects objects)
      : label_(std::move(label)),
        store_(std::move(store)),
        folder_(std::move(folder)),
        objects_(std::move(objects)),
        cache_(folder_in_cache("stores"), Hasher().add(store_->identity()).hex(), "store") {
    Hasher hasher;
    for (const auto& [name, object] : objects_) hasher.add(content_id(name));
    id_ = hasher.add(folder_).hex();
    make_folders(path());
  }

  fs::path path() const { return cache_.snapshot(id_); }
  const Objects& objects() const { return objects_; }

  FileNames names() const {
    const auto keys = objects_ | std::views::keys;
    return {keys.begin(), keys.end()};
  }

  fs::path fetch(const std::string& name) const {
    check_name(label_, name);
    const std::string content = content_id(name);
    const File lock = cache_.lock(content);
    if (!cache_.holds(id_, name) && !fs::exists(cache_.blob(content))) {
      copy(name, cache_.blob(content));
    }
    cache_.link(id_, name, content);
    return path() / name;
  }

  void copy(const std::string& name, const fs::path& destination) const {
    const std::scoped_lock lock(connection_);
    store_->get(join_names(folder_, name), objects_.at(name), destination);
  }

  // The same for a copy in another bucket, where the listing has a hash.
  std::string version_of(const std::string& name) const {
    const Object& object = objects_.at(name);
    if (!object.md5.empty()) return to_hex(object.md5);
    return Hasher().add(store_->identity()).add(content_id(name)).hex();
  }

 private:
  std::string content_id(const std::string& name) const {
    const auto& [size, version, md5, is_gzipped] = objects_.at(name);
    return Hasher()
        .add(fmt::format("{:?} {} {:?} ", join_names(folder_, name), size, version))
        .add(md5)
        .hex();
  }

  std::string label_;
  std::shared_ptr<Store> store_;
  std::string folder_;
  Objects objects_;
  ModelCache cache_;
  std::string id_;
  mutable std::mutex connection_;
};

bool holds_run(const Objects& objects) {
  return objects.contains("config.yaml") && !objects.contains("config.json");
}

const Snapshot& snapshot_of(const std::string& address) {
  // Never destroyed: at exit, a store's library goes first.
  static auto& snapshots = *new std::map<std::string, Snapshot>;
  if (const auto known = snapshots.find(address); known != snapshots.end()) return known->second;
  auto [store, folder] = open_store(address);
  Objects objects = list_folder(*store, folder);
  if (holds_run(objects)) objects = whole_part(objects);
  return snapshots.try_emplace(address, address, std::move(store), folder, objects).first->second;
}

// What loading a model reads: not the logs, nor the optimizer's state.
void fetch_units(const Snapshot& run, const std::function<bool(const std::string&)>& is_wanted) {
  for (const auto& [name, object] : run.objects()) {
    const std::string unit = unit_of(name);
    const bool is_state =
        step_of_unit(unit) && !is_marker(name) && !name.starts_with(unit + "/model.");
    if (name == "config.yaml" || (!unit.empty() && !is_state && is_wanted(unit))) run.fetch(name);
  }
  make_folders(RunLayout{run.path()}.checkpoints());
}

// `unit` is the one that holds the model, or empty for the run's latest.
fs::path fetch_from_run(const Snapshot& run, std::string unit, Need need) {
  fs::path folder = unit.empty() ? run.path() : run.path() / unit;
  if (unit.empty()) {
    const auto rank = [](const std::string& name) {
      return name == "final" ? INT64_MAX : step_of_unit(name).value_or(-1);
    };
    for (const auto& [name, object] : run.objects()) {
      if (rank(unit_of(name)) > rank(unit)) unit = unit_of(name);
    }
  }
  fetch_units(run, [&](const std::string& name) {
    const bool is_final = name == "final" && need == Need::kTokenizer && folder == run.path();
    return name == "tokenizer" || (!is_final && (name == unit || name == "base"));
  });
  return folder;
}

std::mutex snapshots_mutex;

}  // namespace

fs::path fetch_model_from_store(const std::string& address, Need need) {
  const std::scoped_lock lock(snapshots_mutex);
  const std::string trimmed = address.substr(0, address.find_last_not_of('/') + 1);
  // A checkpoint needs its run's tokenizer.
  if (const size_t at = trimmed.rfind("/checkpoints/"); at != std::string::npos) {
    const std::string unit = trimmed.substr(at + 1);
    if (step_of_unit(unit)) {
      const std::string root = trimmed.substr(0, at);
      const Snapshot& run = snapshot_of(root);
      if (run.objects().contains(join_names(unit, kManifest)))
        return fetch_from_run(run, unit, need);
    }
  }
  const Snapshot& snapshot = snapshot_of(address);
  if (holds_run(snapshot.objects())) return fetch_from_run(snapshot, "", need);
  if (snapshot.objects().empty()) {
    if (need != Need::kTokenizer)
      throw InputError("{}: no such folder; check the address", address);
    return list_data_in_store(address, [](const fs::path& /*name*/) { return false; })
        .front()
        .fetch();
  }
  const FileNames names = snapshot.names();
  fetch_needed({address, names, std::bind_front(&Snapshot::fetch, &snapshot)}, need);
  return snapshot.path();
}

fs::path fetch_run_from_store(const std::string& address) {
  const std::scoped_lock lock(snapshots_mutex);
  const Snapshot& run = snapshot_of(address);
  if (holds_run(run.objects())) fetch_units(run, [](const std::string& /*unit*/) { return true; });
  return run.path();
}

fs::path fetch_folder_from_store(const std::string& address) {
  const std::scoped_lock lock(snapshots_mutex);
  const std::string trimmed = address.substr(0, address.find_last_not_of('/') + 1);
  const Snapshot& folder = snapshot_of(trimmed);
  for (const auto& [name, object] : folder.objects()) folder.fetch(name);
  return folder.path();
}

std::vector<DataFile> list_data_in_store(const std::string& address, const IsData& is_data) {
  auto [store, path] = open_store(address);
  const std::string literal = path.substr(0, path.find_first_of("*?["));
  const size_t start = literal.rfind('/') + 1;  // 0 if there is none.
  Objects objects;
  FileNames names;
  for (const auto& [name, object] : store->list(literal)) {
    if (!name.starts_with(literal) || name.ends_with('/')) continue;
    objects[name.substr(start)] = object;
    names.insert(name.substr(start));
  }
  const FileNames chosen = select_files(names, path.substr(start), is_data);
  if (chosen.empty()) throw InputError("{}: no such file or folder; check the address", address);
  std::erase_if(objects, [&](const auto& entry) { return !chosen.contains(entry.first); });
  const auto snapshot = std::make_shared<const Snapshot>(
      address, std::move(store), path.substr(0, start > 0 ? start - 1 : 0), objects);
  const std::string folder = address.substr(0, address.rfind(path.substr(start)));
  std::vector<DataFile> files;
  for (const std::string& name : chosen) {
    check_name(address, name);
    files.push_back({name, (fs::path(folder) / name).string(), objects.at(name).size,
                     snapshot->version_of(name), std::bind_front(&Snapshot::fetch, snapshot, name),
                     std::bind_front(&Snapshot::copy, snapshot, name)});
  }
  return files;
}

}  // namespace hone::hub
