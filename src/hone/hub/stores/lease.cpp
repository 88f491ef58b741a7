#include "hone/hub/stores/lease.h"

#include <nlohmann/json.hpp>

#include <condition_variable>
#include <random>

#include "hone/base/log.h"
#include "hone/base/stopwatch.h"

namespace hone::hub {
namespace {

// Google takes one write a second to an object. A takeover needs four heartbeats to be missed.
constexpr std::chrono::seconds kHeartbeat{4};
constexpr std::chrono::seconds kSilenceBeforeTakeover{18};

std::string random_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

}  // namespace

Lease::Lease(std::string address, fs::path home)
    : address_(std::move(address)),
      home_(std::move(home)),
      place_(open_bucket(address_)),
      name_(join_names(place_.path, kLeaseObject)),
      id_(random_id()) {
  const std::optional<Object> seen = find();
  if (!seen) return;
  version_ = seen->version;
  const Json holder = read(*seen);
  const fs::path last = home_ / "lease-sent";
  if (fs::exists(last) && holder.contains("id") && holder["id"] == read_json_object(last)["id"]) {
    was_last_held_here_ = true;  // That process has ended, or it would have the home's lock.
    id_ = holder["id"];
  } else if (!holder.contains("running") || holder["running"] != false) {
    wait_for_silence(*seen);
  }
}

Lease::~Lease() {
  if (!heartbeat_.joinable()) return;
  heartbeat_.request_stop();
  heartbeat_.join();
  const BackgroundWork briefly({.retries = false});
  try {
    write(/*is_running=*/false);
  } catch (const std::exception&) {
    return;  // The next writer then waits for the silence.
  }
}

std::optional<Object> Lease::find() const {
  const Objects objects = place_.service->list(name_);
  return objects.contains(name_) ? std::optional(objects.at(name_)) : std::nullopt;
}

// Null if the object has been rewritten since it was listed.
Json Lease::read(const Object& object) const {
  const fs::path copy = home_ / "lease-seen";
  fs::remove(fs::path(copy) += ".incomplete");
  try {
    place_.service->get(name_, object, copy);
  } catch (const NetworkError&) {
    if (const auto now = find(); now && now->version == object.version) throw;
    return {};
  }
  const Json holder = Json::parse(read_file(copy), nullptr, /*allow_exceptions=*/false);
  if (holder.contains("id") && holder.contains("running")) return holder;
  throw InputError(
      "output_dir: {}/{} is there already and belongs to no run; choose another folder", address_,
      kLeaseObject);
}

void Lease::wait_for_silence(const Object& seen) const {
  log::info("{}: waiting up to {} s to see whether its last writer still runs", address_,
            kSilenceBeforeTakeover.count());
  for (const Stopwatch watch; watch.seconds() < kSilenceBeforeTakeover.count();) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    if (const auto now = find(); now && now->version == seen.version) continue;
    throw InputError("output_dir: another run is using {}; wait for it or choose another",
                     address_);
  }
}

void Lease::write(bool is_running) {
  const auto began = std::chrono::system_clock::now();
  // Looking first also serves where a store ignores conditions, or the last answer was lost.
  while (!is_lost_) {
    const std::optional<Object> now = find();
    if ((now ? now->version : "") != version_) {
      const Json holder = now ? read(*now) : Json();
      is_lost_ = !holder.contains("id") || holder["id"] != id_;
      if (is_lost_) break;
      version_ = now->version;
    }
    // S3's version is a hash of the content, which therefore must change.
    const fs::path file = home_ / "lease-sent";
    write_json(file, {{"id", id_}, {"running", is_running}, {"beat", random_id()}});
    if (const auto version = place_.service->put(name_, MappedFile(file), version_)) {
      version_ = *version;
      renewed_ = began;
      return;
    }
    if (const auto after = find(); (after ? after->version : "") == version_)
      throw Unreachable("{}: the bucket refuses a conditional write", address_);
  }
  if (!renewed_)
    throw InputError("output_dir: another run is using {}; wait for it or choose another",
                     address_);
  throw Error("another run has taken over {}, so this one stops; it left the bucket as it was",
              address_);
}

void Lease::ensure() {
  const std::scoped_lock lock(mutex_);
  // This clock, unlike the steady one, goes on while the machine sleeps.
  const auto now = std::chrono::system_clock::now();
  if (is_lost_ || !renewed_ || now < *renewed_ || now - *renewed_ > 2 * kHeartbeat) write(true);
  if (!heartbeat_.joinable())
    heartbeat_ = std::jthread([this](const std::stop_token& stop) { keep_alive(stop); });
}

void Lease::renew() {
  const std::scoped_lock lock(mutex_);
  write(true);
}

void Lease::keep_alive(const std::stop_token& stop) {
  const BackgroundWork briefly({.stop = stop, .retries = false});  // The next beat is its retry.
  std::unique_lock lock(mutex_);
  std::condition_variable_any sleep;
  while (!is_lost_ &&
         !sleep.wait_for(lock, stop, kHeartbeat, [&] { return stop.stop_requested(); })) {
    try {
      write(true);
    } catch (const std::exception&) {
      continue;  // ensure() meets the same failure, and reports it.
    }
  }
}

}  // namespace hone::hub
