#include "hone/hub/stores/mirror.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "hone/base/hash.h"
#include "hone/base/json.h"
#include "hone/hub/runs.h"
#include "hone/hub/selection.h"
#include "hone/hub/stores/snapshot.h"
#include "hone/hub/stores/stored_run.h"

namespace hone::hub {

namespace {

// By name, something that changes whenever the file does.
using Stamps = std::map<std::string, std::string>;

std::string stamp_of(const fs::path& file) {
  std::error_code gone;
  return fmt::format("{} {}", fs::file_size(file, gone),
                     fs::last_write_time(file, gone).time_since_epoch().count());
}

// Without what is being written or removed, which is hidden or may vanish during the walk.
void add_files(const fs::path& root, const std::string& folder, Stamps& stamps) {
  std::error_code gone;
  for (fs::directory_iterator at(root / folder, gone), end; !gone && at != end;
       at.increment(gone)) {
    const std::string file = at->path().filename();
    const std::string name = join_names(folder, file);
    if ((file.starts_with('.') && name != ".lock") || file.ends_with(".next")) continue;
    if (std::error_code ignored; at->is_directory(ignored)) {
      add_files(root, name, stamps);
    } else {
      stamps[name] = stamp_of(at->path());
    }
  }
}

template <class Map>
std::vector<std::string> names_in(const std::string& unit, const Map& files) {
  std::vector<std::string> names;
  for (const auto& [name, value] : files) {
    if (unit_of(name) == unit) names.push_back(name);
  }
  return names;
}

}  // namespace

class RunMirror::Impl {
 public:
  explicit Impl(const std::string& address)
      : address_(address),
        place_(open_bucket(address)),
        home_(folder_in_cache("runs") /
              Hasher().add(place_.service->identity()).add(place_.path).hex()),
        folder_(home_ / "run"),
        lock_(locked(home_)),
        stored_(list_folder(*place_.service, place_.path)) {
    const Objects whole = whole_part(stored_);
    const auto is_checkpoint_part = [](const auto& entry) {
      return entry.first.starts_with("checkpoints/");
    };
    if (!whole.contains("config.yaml") && std::ranges::any_of(stored_, is_checkpoint_part)) {
      throw InputError(
          "output_dir: {}/checkpoints is there already and belongs to no run; choose another "
          "folder",
          address);
    }
    for (const auto& [name, object] : whole) {
      check_name(address_, name);
      if (const auto step = step_of_unit(unit_of(name))) not_pulled_[*step] = unit_of(name);
    }
    // What is here and equals the bucket's is moved aside, to be moved back in its turn.
    fs::remove_all(spare());
    if (fs::exists(folder_)) fs::rename(folder_, spare());
    if (fs::exists(record())) seen_ = read_json_object(record());
    make_folders(whole.contains(".lock") ? RunLayout{folder_}.checkpoints() : folder_);
    for (const auto& [name, object] : whole) {
      if (!step_of_unit(unit_of(name))) pull(name);
    }
    pull_older_checkpoint();
    fs::remove_all(spare());
  }

  const fs::path& folder() const { return folder_; }

  bool pull_older_checkpoint() {
    if (not_pulled_.empty()) return false;
    const auto newest = not_pulled_.extract(std::prev(not_pulled_.end()));
    for (const std::string& name : names_in(newest.mapped(), stored_)) pull(name);
    write_record();
    return true;
  }

  void push(int64_t keep) {
    Stamps here;
    add_files(folder_, "", here);
    // Checkpoints follow what resuming from them needs, and the final model its checkpoint.
    std::set<std::pair<int, std::string>> changed;
    for (const auto& [name, stamp] : here) {
      const std::string unit = unit_of(name);
      if (synced_[name] == stamp) continue;
      if (unit.empty()) {
        put(name, stamp, MappedFile(folder_ / name));
      } else {
        changed.emplace(unit == "final" ? 2 : static_cast<int>(step_of_unit(unit).has_value()),
                        unit);
      }
    }
    for (const auto& [rank, unit] : changed) put_unit(unit, here);
    remove_outdated(here, keep);
    write_record();
  }

 private:
  fs::path spare() const { return home_ / "spare"; }
  fs::path record() const { return home_ / "synced.json"; }

  File locked(const fs::path& home) const {
    make_folders(home);
    File lock(home / "lock", File::Mode::kAppend);
    if (lock.try_lock()) return lock;
    throw InputError("output_dir: another run is using {}; wait for it or choose another",
                     address_);
  }

  void write_record() const {
    nlohmann::json files = nlohmann::json::object();
    for (const auto& [name, stamp] : synced_) {
      if (stored_.contains(name)) files[name] = stamp + " " + stored_.at(name).version;
    }
    write_file_atomically(record(), files.dump());
  }

  void pull(const std::string& name) {
    const Object& object = stored_.at(name);
    const fs::path file = folder_ / name;
    if (seen_.value(name, "") == stamp_of(spare() / name) + " " + object.version) {
      make_folders(file.parent_path());
      fs::rename(spare() / name, file);
    } else {
      place_.service->get(join_names(place_.path, name), object, file);
    }
    synced_[name] = stamp_of(file);
  }

  void put(const std::string& name, const std::string& stamp, const MappedFile& content) {
    stored_[name] = {std::ssize(content.bytes()),
                     place_.service->put(join_names(place_.path, name), content)};
    synced_[name] = stamp;
  }

  void remove(const std::string& name) {
    place_.service->remove(join_names(place_.path, name));
    stored_.erase(name);
    synced_.erase(name);
  }

  void put_unit(const std::string& unit, const Stamps& here) {
    std::vector<std::string> names = names_in(unit, here);
    std::ranges::stable_partition(names, std::not_fn(is_marker));
    // All are opened first, since the run may replace its best model at any time.
    std::map<std::string, MappedFile> contents;
    try {
      for (const std::string& name : names) contents.try_emplace(name, folder_ / name);
    } catch (const InputError&) {
      if (unit != "best") throw;
    }
    const auto is_replaced = [&](const std::string& name) {
      return stamp_of(folder_ / name) != here.at(name);
    };
    if (contents.size() < names.size() || std::ranges::any_of(names, is_replaced)) return;

    for (const std::string& name : names_in(unit, stored_)) {
      if (is_marker(name)) remove(name);
    }
    for (const std::string& name : names) put(name, here.at(name), contents.at(name));
  }

  void remove_outdated(const Stamps& here, int64_t keep) {
    const auto steps_here = std::ssize(RunLayout{folder_}.saved_steps());
    while (keep > 0 && !not_pulled_.empty() && steps_here + std::ssize(not_pulled_) > keep) {
      not_pulled_.erase(not_pulled_.begin());
    }
    std::vector<std::string> outdated;
    for (const auto& [name, object] : stored_) {
      const std::string unit = unit_of(name);
      const std::optional<int64_t> step = step_of_unit(unit);
      // Objects that this run never had are not its own, but for the parts of a checkpoint.
      const bool is_own = step ? !not_pulled_.contains(*step) : synced_.contains(name);
      if (is_own && unit != "best" && !here.contains(name)) outdated.push_back(name);
    }
    std::ranges::stable_partition(outdated, is_marker);
    for (const std::string& name : outdated) remove(name);
  }

  std::string address_;
  Place<Bucket> place_;
  fs::path home_;
  fs::path folder_;
  File lock_;
  Objects stored_;
  nlohmann::json seen_ = nlohmann::json::object();  // The last process's record.
  Stamps synced_;                                   // Of the files that equal the bucket's.
  std::map<int64_t, std::string> not_pulled_;
};

RunMirror::RunMirror(const std::string& address) : impl_(std::make_unique<Impl>(address)) {}
RunMirror::~RunMirror() = default;

const fs::path& RunMirror::folder() const { return impl_->folder(); }
bool RunMirror::pull_older_checkpoint() { return impl_->pull_older_checkpoint(); }
void RunMirror::push(int64_t keep) { impl_->push(keep); }

}  // namespace hone::hub
