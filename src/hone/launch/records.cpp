#include "hone/launch/records.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "hone/base/error.h"
#include "hone/launch/quantities.h"
#include "hone/launch/targets.h"

namespace hone::launch {
namespace {

fs::path records_folder(config::Backend backend) {
  return user_folder("XDG_STATE_HOME", ".local/state") / "jobs" / config::name_of(backend);
}

}  // namespace

Record::Record(config::Backend backend, const std::string& name)
    : backend_(backend), name_(name), folder_(records_folder(backend) / name) {}

Record Record::of(config::Backend backend, const std::string& name) {
  Record record(backend, name);
  if (record.exists()) return record;
  throw NoSuchJob("there is no {0} job `{1}`; see `hone job list --backend {0}`",
                  config::name_of(backend), name);
}

std::vector<Record> Record::all(config::Backend backend) {
  std::multimap<int64_t, Record> by_age;
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(records_folder(backend), ignored)) {
    const Record record(backend, entry.path().filename());
    if (record.exists()) by_age.emplace(record.read().at("order"), record);
  }
  std::vector<Record> records;
  records.reserve(by_age.size());
  for (const auto& [order, record] : by_age) records.push_back(record);
  return records;
}

File Record::lock_all(config::Backend backend) {
  make_folders(records_folder(backend));
  File lock(records_folder(backend) / ".lock");
  lock.lock();
  return lock;
}

void Record::create(const JobSpec& job, Json where, Json facts) const {
  const int64_t order = std::chrono::system_clock::now().time_since_epoch().count();
  make_folders(folder_);
  if (fs::exists(logs()) && !fs::is_empty(logs())) {
    int number = 1;
    while (fs::exists(folder_ / fmt::format("logs-{}", number))) ++number;
    fs::rename(logs(), folder_ / fmt::format("logs-{}", number));
  }
  fs::remove(cancel_request());
  make_folders(logs());
  set_status({.name = name_, .hosts = job.hosts * job.slices, .submitted = utc_now()});
  where["backend"] = config::name_of(backend_);
  facts.update({{"format_version", 1}, {"order", order}, {"where", where}, {"grace", job.grace}});
  write_json(folder_ / "job.json", facts);
}

bool Record::exists() const {
  std::error_code ignored;
  return fs::exists(folder_ / "job.json", ignored);
}

Json Record::read() const { return read_json_object(folder_ / "job.json"); }

Status Record::status() const { return status_from(read_json_object(folder_ / "status.json")); }

void Record::set_status(const Status& status) const {
  write_json(folder_ / "status.json", json_of(status));
}

std::optional<config::Node> recall_place(const std::string& name) {
  Json newest;
  for (size_t i = 0; i < names_of(config::Backend{}).size(); ++i) {
    const Record record(static_cast<config::Backend>(i), name);
    if (!record.exists()) continue;
    Json facts = record.read();
    if (newest.is_null() || facts.at("order") > newest.at("order")) newest = std::move(facts);
  }
  if (newest.is_null()) return std::nullopt;
  return config::parse_json_node(dump_json(newest.at("where")), "the record of " + name);
}

void refuse_name_in_use(const JobSpec& job, State state) {
  job.refuse("name", fmt::format("`{0}` is in use by a job that is {1}; choose another with "
                                 "--name, or run `hone job cancel {0}`",
                                 job.name, config::name_of(state)));
}

}  // namespace hone::launch
