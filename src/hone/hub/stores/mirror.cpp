#include "hone/hub/stores/mirror.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "hone/base/hash.h"
#include "hone/base/json.h"
#include "hone/base/log.h"
#include "hone/base/own_files.h"
#include "hone/hub/run_mark.h"
#include "hone/hub/runs.h"
#include "hone/hub/selection.h"
#include "hone/hub/source.h"
#include "hone/hub/stores/lease.h"
#include "hone/hub/stores/snapshot.h"
#include "hone/hub/stores/stored_run.h"

namespace hone::hub {

namespace {

// Takes the place of someone else's object, so that a log of its name is refused before any work.
constexpr std::string_view kStandIn = "In the bucket, this is no file of the run.\n";

bool is_stand_in(const fs::path& file) {
  std::error_code gone;
  return fs::file_size(file, gone) == kStandIn.size() && read_file(file) == kStandIn;
}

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
    if ((file.starts_with('.') && name != kRunLock && name != kRunMark) || file.ends_with(".next"))
      continue;
    if (std::error_code ignored; at->is_directory(ignored)) {
      add_files(root, name, stamps);
    } else if (!folder.empty() || !is_stand_in(at->path())) {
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
        lease_(address, home_),
        stored_(list_folder(*place_.service, place_.path)) {
    if (fs::exists(record())) seen_ = read_json_object(record());
    for (const auto& [name, object] : whole_part(stored_)) {
      check_name(address_, name);
      if (const auto step = step_of_unit(unit_of(name))) not_pulled_[*step] = unit_of(name);
    }
    read_mark();
    if (holds_unsent_model()) lease_.was_last_held_here() ? catch_up() : keep_unsent();
    pull_run();
  }

  const fs::path& folder() const { return folder_; }

  bool pull_older_checkpoint() {
    if (not_pulled_.empty()) return false;
    const auto newest = not_pulled_.extract(std::prev(not_pulled_.end()));
    for (const std::string& name : names_in(newest.mapped(), stored_)) {
      if (is_checkpoint_file(name.substr(newest.mapped().size() + 1))) pull(name);
    }
    write_record();
    return true;
  }

  void push(int64_t keep) {
    Stamps here;
    add_files(folder_, "", here);
    // The run removes these once the newer ones have arrived.
    const std::set<int64_t> retired = retired_steps(here, keep);
    std::erase_if(here, [&](const auto& entry) {
      return retired.contains(step_of_unit(unit_of(entry.first)).value_or(-1));
    });
    std::set<std::string> marked;
    for (const auto& [name, stamp] : here) {
      if (foreign_.contains(name)) refuse_object(name);
      if (is_marker(name)) marked.insert(unit_of(name));
    }
    lease_.ensure();
    // Checkpoints follow what resuming from them needs, the newest first, and then the final model.
    std::set<std::tuple<int, int64_t, std::string>> changed;
    for (const auto& [name, stamp] : here) {
      const std::string unit = unit_of(name);
      const std::optional<int64_t> step = step_of_unit(unit);
      if (synced_[name] == stamp) continue;
      if (marked.contains(unit) || unit == "best") {
        changed.emplace(unit == "final" ? 2 : static_cast<int>(step.has_value()), -step.value_or(0),
                        unit);
      } else {
        put(name, stamp, MappedFile(folder_ / name));
      }
    }
    for (const auto& [rank, age, unit] : changed) put_unit(unit, here);
    std::erase_if(not_pulled_, [&](const auto& entry) { return retired.contains(entry.first); });
    remove_outdated(here);
    write_record();
  }

  int64_t newest_step() const {
    int64_t newest = 0;
    for (const auto& [name, object] : stored_) {
      if (is_marker(name)) newest = std::max(newest, step_of_unit(unit_of(name)).value_or(0));
    }
    return newest;
  }

  void drop_uploaded_checkpoints() {
    const RunLayout run{folder_};
    for (const int64_t step : run.saved_steps()) {
      const std::string unit = run.checkpoint(step).lexically_relative(folder_);
      if (!stored_.contains(join_names(unit, kManifest))) continue;
      remove_own_folder(run.checkpoint(step), is_checkpoint_file);
      not_pulled_[step] = unit;
    }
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

  // Tells the run's objects from others', before the folder changes.
  void read_mark() {
    const fs::path copy = home_ / "mark";
    fs::remove_all(copy);
    const bool has_mark = stored_.contains(kRunMark);
    const auto newest = not_pulled_.empty() ? "" : not_pulled_.rbegin()->second;
    for (const std::string& name :
         has_mark
             ? std::vector<std::string>{kRunMark}
             : std::vector<std::string>{kRunLock, "config.yaml", join_names(newest, kManifest)}) {
      if (stored_.contains(name))
        place_.service->get(join_names(place_.path, name), stored_.at(name), copy / name);
    }
    const bool is_a_run = is_marked_run(copy);
    const RunMark mark(copy);
    const Objects whole = whole_part(stored_);
    for (const auto& [name, object] : stored_) {
      if (!is_a_run && is_name_of_run(name)) refuse_object(name);
      if (is_name_of_run(name) || whole.contains(name) || name == kLeaseObject) continue;
      if (mark.lists(name)) {
        logs_.insert(name);
      } else if (!mark.may_replace_log(name)) {
        foreign_.insert(name);
      }
    }
  }

  [[noreturn]] void refuse_object(const std::string& name) const {
    throw InputError(
        "output_dir: {}/{} is there already and belongs to no run; choose another folder", address_,
        name);
  }

  // A checkpoint newer than the bucket's, or a final model, that was never uploaded whole.
  bool holds_unsent_model() const {
    Stamps here;
    add_files(folder_, "", here);
    const int64_t newest = not_pulled_.empty() ? -1 : not_pulled_.rbegin()->first;
    return std::ranges::any_of(here, [&](const auto& entry) {
      const auto& [name, stamp] = entry;
      const std::string unit = unit_of(name);
      const bool is_newer = unit == "final" ? !stored_.contains(name) : step_of_unit(unit) > newest;
      return is_marker(name) && is_newer && !seen_.value(name, "").starts_with(stamp + " ");
    });
  }

  // Nobody has written since, so the folder is the run.
  void catch_up() {
    log::info("uploading what the last attempt could not to {}", address_);
    for (const auto& [name, object] : stored_) {
      const std::string seen = seen_.value(name, "");
      if (seen.ends_with(" " + object.version))
        synced_[name] = seen.substr(0, seen.size() - object.version.size() - 1);
    }
    for (const int64_t step : RunLayout{folder_}.saved_steps()) not_pulled_.erase(step);
    push(/*keep=*/0);
    seen_ = read_json_object(record());
    for (const auto& [name, stamp] : std::exchange(synced_, {})) {
      if (const auto step = step_of_unit(unit_of(name))) not_pulled_[*step] = unit_of(name);
    }
    read_mark();
  }

  void keep_unsent() const {
    log::warn(
        "{} has changed since this machine failed to upload to it; what it lacks is kept in {}",
        address_, set_aside(folder_, "unsent").string());
  }

  void pull_run() {
    // What is here and equals the bucket's is moved aside, to be moved back in its turn.
    fs::remove_all(spare());
    if (fs::exists(folder_)) fs::rename(folder_, spare());
    const Objects whole = whole_part(stored_);
    make_folders(whole.contains(kRunLock) ? RunLayout{folder_}.checkpoints() : folder_);
    for (const auto& [name, object] : whole) {
      if (!step_of_unit(unit_of(name))) pull(name);
    }
    for (const std::string& name : logs_) {
      check_name(address_, name);
      pull(name);
    }
    for (const std::string& name : foreign_) {
      if (name.find('/') == std::string::npos && is_safe_path(name) && !fs::exists(folder_ / name))
        File(folder_ / name).write(kStandIn);
    }
    pull_older_checkpoint();
    fs::remove_all(spare());
  }

  std::set<int64_t> retired_steps(const Stamps& here, int64_t keep) const {
    std::set<int64_t> steps;
    if (keep == 0) return steps;
    for (const auto& [name, stamp] : here) {
      if (const auto step = step_of_unit(unit_of(name))) steps.insert(*step);
    }
    for (const auto& [step, unit] : not_pulled_) steps.insert(step);
    steps.erase(std::prev(steps.end(), std::min(keep, std::ssize(steps))), steps.end());
    return steps;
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

  // The condition stops an upload that was still under way when another writer took over. It also
  // fails after such an upload of the writer before, or one of ours whose answer was lost.
  void put(const std::string& name, const std::string& stamp, const MappedFile& content) {
    const std::string key = join_names(place_.path, name);
    std::string replaced = stored_.contains(name) ? stored_.at(name).version : "";
    lease_.ensure();
    for (int attempt = 0; attempt < Retries::kAttempts; ++attempt) {
      if (const auto version = place_.service->put(key, content, replaced)) {
        stored_[name] = {std::ssize(content.bytes()), *version};
        synced_[name] = stamp;
        BackgroundWork::note_progress();
        return;
      }
      replaced = place_.service->list(key)[key].version;
      lease_.renew();
    }
    throw Error("{}/{}: another program keeps writing to it; choose another output_dir", address_,
                name);
  }

  void remove(const std::string& name) {
    lease_.ensure();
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

  void remove_outdated(const Stamps& here) {
    std::vector<std::string> outdated;
    for (const auto& [name, object] : stored_) {
      const std::string unit = unit_of(name);
      const std::optional<int64_t> step = step_of_unit(unit);
      // Objects that this run never had are not its own, but for the parts of a checkpoint.
      const bool is_own =
          step ? !not_pulled_.contains(*step) &&
                     is_checkpoint_file(name.substr(std::min(unit.size() + 1, name.size())))
               : synced_.contains(name);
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
  Lease lease_;
  Objects stored_;
  std::set<std::string> logs_;     // Objects of the run under names that its config chose.
  std::set<std::string> foreign_;  // Objects beside the run.
  nlohmann::json seen_ = nlohmann::json::object();  // The last process's record.
  Stamps synced_;                                   // Of the files that equal the bucket's.
  std::map<int64_t, std::string> not_pulled_;
};

RunMirror::RunMirror(const std::string& address) : impl_(std::make_unique<Impl>(address)) {}
RunMirror::~RunMirror() = default;

const fs::path& RunMirror::folder() const { return impl_->folder(); }
bool RunMirror::pull_older_checkpoint() { return impl_->pull_older_checkpoint(); }
void RunMirror::push(int64_t keep) { impl_->push(keep); }
int64_t RunMirror::newest_step() const { return impl_->newest_step(); }
void RunMirror::drop_uploaded_checkpoints() { impl_->drop_uploaded_checkpoints(); }

bool RunMirror::remove_if_uploaded(const fs::path& home) {
  File lock(home / "lock", File::Mode::kAppend);
  if (!lock.try_lock()) return false;
  for (const fs::path& entry : fs::directory_iterator(home)) {
    if (entry.stem() == "unsent") return false;  // Later ones are unsent.2 and so on.
  }
  Stamps here;
  add_files(home / "run", "", here);
  const Json sent =
      fs::exists(home / "synced.json") ? read_json_object(home / "synced.json") : Json::object();
  const bool is_uploaded = std::ranges::all_of(here, [&](const auto& entry) {
    return sent.value(entry.first, "").starts_with(entry.second + " ");
  });
  if (is_uploaded) remove_folder_atomically(home);
  return is_uploaded;
}

}  // namespace hone::hub
