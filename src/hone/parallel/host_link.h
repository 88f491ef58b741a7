#pragma once

#include <nlohmann/json.hpp>

#include <memory>
#include <vector>

#include "hone/base/json.h"
#include "hone/parallel/hosts.h"

namespace hone::parallel {

// The store has this key once every worker is connected to it.
inline constexpr const char* kAllConnected = "all are connected";

// Carries reports between the supervisors: the first host hears all, and the others hear the first.
// It talks on a thread of its own, since a cut link makes a call wait forever.
class HostLink {
 public:
  // `listener` is the first host's socket, or -1.
  HostLink(const Hosts& hosts, int listener);
  HostLink(const HostLink&) = delete;
  HostLink& operator=(const HostLink&) = delete;
  ~HostLink();

  void tell(const Json& report);
  // Whether the last report has reached the store.
  bool has_told() const;
  // The newest from each host; null for one that has not been heard.
  std::vector<Json> reports() const;
  // The store has gone.
  bool is_broken() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace hone::parallel
