#pragma once

#include <nlohmann/json.hpp>

#include "hone/launch/spec.h"

namespace hone::launch {

// The user's kubectl, held to one context and namespace, so that switching to another cluster in a
// second terminal does not move a wait or a cancellation there.
class Kubectl {
 public:
  // Fetches a GKE cluster's credentials with gcloud if kubectl has none.
  explicit Kubectl(const Place& place);

  const std::string& context() const { return context_; }
  const std::string& name_space() const { return namespace_; }

  Arguments command(const Arguments& words) const;
  Finished attempt(const Arguments& words, std::string_view input = {}) const;
  // These throw what fail() does.
  std::string run(const Arguments& words, std::string_view input = {}) const;
  // The objects that `kubectl get WORDS` lists.
  Json items(const Arguments& words) const;
  // The one that `kubectl get KIND NAME` shows, if it exists.
  std::optional<Json> find(const std::string& kind, const std::string& name) const;

  // An InputError if the cluster lacks JobSet or Kueue or refused what was sent; else an Error.
  [[noreturn]] void fail(const Finished& answer) const;

 private:
  std::string context_;
  std::string namespace_;
};

// What `pointer`, such as "/status/phase", leads to, or null.
const Json& dig(const Json& object, const char* pointer);
// The same as a string, or an empty one.
std::string text_at(const Json& object, const char* pointer);

}  // namespace hone::launch
