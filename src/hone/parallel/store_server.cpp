#include "hone/parallel/store_server.h"

#include <nlohmann/json.hpp>
#include <sys/socket.h>
#include <unistd.h>

#include <condition_variable>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "hone/parallel/connection.h"

namespace hone::parallel {

struct StoreServer::State {
  // Beyond these, the one that has had the longest to prove itself makes room.
  static constexpr size_t kMostUnproven = 128;

  int listener = -1;
  std::string secret;

  std::mutex mutex;
  std::condition_variable has_changed;
  std::map<std::string, std::string> values;
  std::list<std::shared_ptr<Connection>> unproven;
  std::list<std::shared_ptr<Connection>> members;
  bool is_listening = true;
  bool is_over = false;

  Json answer(const Json& request) {
    const std::string key = request.at(1);
    std::unique_lock lock(mutex);
    switch (request.at(0).get<Verb>()) {
      case Verb::kGet:
        has_changed.wait(lock, [&] { return is_over || values.contains(key); });
        return values.at(key);
      case Verb::kHas:
        return values.contains(key);
      case Verb::kDelete:
        return values.erase(key) > 0;
      case Verb::kCount:
        return values.size();
      case Verb::kSet:
        values[key] = request.at(2);
        has_changed.notify_all();
        return nullptr;
      case Verb::kAdd:
        values[key] = std::to_string(std::strtoll(values[key].c_str(), nullptr, 10) +
                                     request.at(2).get<int64_t>());
        break;
      case Verb::kCompareSet:
        if (!values.contains(key) && !request.at(2).get<std::string>().empty()) return request[2];
        if (values[key] == request.at(2).get<std::string>()) values[key] = request.at(3);
        break;
    }
    has_changed.notify_all();
    return values[key];
  }

  void serve(const std::shared_ptr<Connection>& connection) {
    try {
      connection->admit(secret);
      std::unique_lock lock(mutex);
      unproven.remove(connection);
      members.push_back(connection);
      lock.unlock();
      while (true) connection->send(answer(connection->receive()));
    } catch (const std::exception&) {
      const std::scoped_lock lock(mutex);
      unproven.remove(connection);
      members.remove(connection);
    }
  }

  static void listen(const std::shared_ptr<State>& state) {
    while (true) {
      const int socket = accept4(state->listener, nullptr, nullptr, SOCK_CLOEXEC);
      const auto connection = socket < 0 ? nullptr : std::make_shared<Connection>(socket);
      if (!connection) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      const std::scoped_lock lock(state->mutex);
      if (!state->is_listening) break;
      if (!connection) continue;
      if (state->unproven.size() == kMostUnproven) {
        state->unproven.front()->cut();
        state->unproven.pop_front();
      }
      state->unproven.push_back(connection);
      std::thread([state, connection] { state->serve(connection); }).detach();
    }
    close(state->listener);
  }
};

StoreServer::StoreServer(int listener, std::string secret) : state_(std::make_shared<State>()) {
  state_->listener = listener;
  state_->secret = std::move(secret);
  std::thread(State::listen, state_).detach();
}

StoreServer::~StoreServer() {
  stop_listening();
  const std::scoped_lock lock(state_->mutex);
  state_->is_over = true;
  for (const auto& connection : state_->members) connection->cut();
  state_->has_changed.notify_all();
}

void StoreServer::stop_listening() {
  const std::scoped_lock lock(state_->mutex);
  if (std::exchange(state_->is_listening, false)) shutdown(state_->listener, SHUT_RDWR);
  for (const auto& connection : state_->unproven) connection->cut();
}

}  // namespace hone::parallel
