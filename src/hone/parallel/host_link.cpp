#include "hone/parallel/host_link.h"

#include <atomic>
#include <mutex>
#include <thread>

#include "hone/parallel/transport.h"

namespace hone::parallel {

struct HostLink::State {
  std::mutex mutex;
  std::string own;
  std::vector<Json> reports;
  std::atomic<bool> is_told = false;
  std::atomic<bool> is_broken = false;
  std::atomic<bool> is_over = false;

  static std::string key_of(int host) { return fmt::format("report {}", host); }

  void talk_once(Store& store, const Hosts& hosts) {
    std::unique_lock lock(mutex);
    const std::string report = own;
    lock.unlock();
    if (!report.empty()) store.set(key_of(hosts.index), report);
    for (int host = 0; host < (hosts.index == 0 ? hosts.count : 1); ++host) {
      const std::optional<std::string> heard = store.find(key_of(host));
      const std::scoped_lock brief(mutex);
      if (heard) reports[host] = Json::parse(*heard);
    }
    lock.lock();
    is_told = own == report;
  }

  bool has_heard_all() {
    const std::scoped_lock lock(mutex);
    return std::none_of(reports.begin() + 1, reports.end(), std::mem_fn(&Json::is_null));
  }

  void talk(const Hosts& hosts, int listener) {
    try {
      Store store(hosts, listener);
      for (bool is_listening = listener >= 0; !is_over;) {
        if (hosts.count > 1) talk_once(store, hosts);
        if (is_listening && has_heard_all() && store.find(kAllConnected)) {
          store.stop_listening();
          is_listening = false;
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
      }
    } catch (const std::exception&) {
      is_broken = true;
    }
  }
};

HostLink::HostLink(const Hosts& hosts, int listener) : state_(std::make_shared<State>()) {
  state_->reports.resize(hosts.count);
  std::thread([state = state_, hosts, listener] { state->talk(hosts, listener); }).detach();
}

HostLink::~HostLink() { state_->is_over = true; }

void HostLink::tell(const Json& report) {
  const std::scoped_lock lock(state_->mutex);
  state_->own = dump_json(report);
  state_->is_told = false;
}

bool HostLink::has_told() const { return state_->is_told; }

std::vector<Json> HostLink::reports() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->reports;
}

bool HostLink::is_broken() const { return state_->is_broken; }

}  // namespace hone::parallel
