#pragma once

#include <memory>
#include <string>

namespace hone::parallel {

// Serves the run's keys and values to those who know its secret, which c10d's own store cannot ask
// for. A request is [verb, key, values...].
class StoreServer {
 public:
  enum class Verb { kSet, kGet, kHas, kAdd, kCompareSet, kDelete, kCount };

  // It takes over the listening socket.
  StoreServer(int listener, std::string secret);
  StoreServer(const StoreServer&) = delete;
  StoreServer& operator=(const StoreServer&) = delete;
  ~StoreServer();

  // Those who have joined stay.
  void stop_listening();

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace hone::parallel
