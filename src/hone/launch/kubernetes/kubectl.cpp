#include "hone/launch/kubernetes/kubectl.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/config/keys.h"

namespace hone::launch {
namespace {

// kubectl hides the credentials in this view.
Json read_kubeconfig() {
  const Finished answer = run_program({"kubectl", "config", "view", "--output=json"});
  if (!answer.ok()) throw InputError("kubectl cannot read its config: {}", answer.complaint());
  return parse_json(answer.output, "kubectl's config");
}

// xpk names a zone for a cluster that spans the zone's region.
config::Names locations_meant(const std::string& location) {
  if (std::ranges::count(location, '-') < 2) return {location};
  return {location, location.substr(0, location.rfind('-'))};
}

// gcloud names a context gke_PROJECT_LOCATION_CLUSTER.
config::Names contexts_of_cluster(const Json& kubeconfig, const config::Job& keys) {
  config::Names matches;
  for (const Json& context : dig(kubeconfig, "/contexts")) {
    const std::string name = context.at("name");
    const config::Names parts = config::split(name, "_");
    if (name == keys.cluster) return {name};
    if (parts.size() == 4 && parts[0] == "gke" && parts[3] == keys.cluster &&
        keys.project.value_or(parts[1]) == parts[1] &&
        std::ranges::count(locations_meant(keys.location.value_or(parts[2])), parts[2]) > 0) {
      matches.push_back(name);
    }
  }
  return matches;
}

void fetch_credentials(const Place& place) {
  const config::Job& keys = place.keys;
  if (!keys.location || keys.cluster->starts_with('-')) {
    place.refuse("cluster", fmt::format("kubectl has no context for `{}`; for a GKE cluster, give "
                                        "--location too",
                                        *keys.cluster));
  }
  log::info("fetching the credentials of {}", *keys.cluster);
  Finished answer;
  for (const std::string& location : locations_meant(*keys.location)) {
    Arguments words = {"gcloud",          "container",   "clusters",
                       "get-credentials", *keys.cluster, "--location=" + location,
                       "--quiet"};
    if (keys.project) words.push_back("--project=" + *keys.project);
    answer = run_program(words);
    if (answer.ok()) return;
  }
  place.refuse("cluster", "gcloud cannot fetch its credentials: " + answer.complaint());
}

std::string choose_context(const Place& place, Json& kubeconfig) {
  if (const auto context = place.kubernetes().context) return *context;
  if (!place.keys.cluster) return text_at(kubeconfig, "/current-context");
  config::Names matches = contexts_of_cluster(kubeconfig, place.keys);
  if (matches.empty()) {
    fetch_credentials(place);
    kubeconfig = read_kubeconfig();
    return text_at(kubeconfig, "/current-context");
  }
  if (matches.size() > 1) {
    place.refuse("cluster", fmt::format("it could be {}; give --project and --location",
                                        config::either(matches)));
  }
  return matches[0];
}

}  // namespace

Kubectl::Kubectl(const Place& place) {
  Json kubeconfig = read_kubeconfig();
  context_ = choose_context(place, kubeconfig);
  const auto chosen = place.kubernetes().name_space;
  namespace_ = chosen.value_or("");
  for (const Json& context : dig(kubeconfig, "/contexts")) {
    if (context.at("name") != context_) continue;
    if (!chosen) namespace_ = text_at(context, "/context/namespace");
    if (namespace_.empty()) namespace_ = "default";
    return;
  }
  // Inside a pod, kubectl needs no context.
  if (context_.empty() && environment("KUBERNETES_SERVICE_HOST")) return;
  if (context_.empty()) {
    throw InputError("kubectl has no current context; name a cluster with --cluster or --context");
  }
  place.refuse("kubernetes.context",
               fmt::format("kubectl has no `{}`; see `kubectl config get-contexts`", context_));
}

Arguments Kubectl::command(const Arguments& words) const {
  Arguments all = {"kubectl"};
  if (!context_.empty()) all.push_back("--context=" + context_);
  if (!namespace_.empty()) all.push_back("--namespace=" + namespace_);
  return all + words;
}

Finished Kubectl::attempt(const Arguments& words, std::string_view input) const {
  return run_program(command(words), input);
}

std::string Kubectl::run(const Arguments& words, std::string_view input) const {
  Finished answer = attempt(words, input);
  if (!answer.ok()) fail(answer);
  return std::move(answer.output);
}

Json Kubectl::items(const Arguments& words) const {
  const std::string text = run(Arguments{"get", "--output=json"} + words);
  return parse_json(text, "kubectl's answer").at("items");
}

std::optional<Json> Kubectl::find(const std::string& kind, const std::string& name) const {
  const std::string text = run({"get", "--output=json", "--ignore-not-found", kind, "--", name});
  if (trim(text).empty()) return std::nullopt;
  return parse_json(text, "kubectl's answer");
}

void Kubectl::fail(const Finished& answer) const {
  const auto says = [&](const char* words) {
    return answer.errors.find(words) != std::string::npos;
  };
  const bool lacks_kind = says("doesn't have a resource type") || says("no matches for kind");
  const bool is_about_jobset = says("\"jobsets\"") || says("kind \"JobSet\"");
  if ((lacks_kind && is_about_jobset) || says("onJobFailureMessagePatterns")) {
    throw InputError(
        "{} has no JobSet CRD, or too old a one; install JobSet 0.10 or later from "
        "https://jobset.sigs.k8s.io",
        context_);
  }
  if (lacks_kind) {
    throw InputError(
        "{} lacks Kueue's CRDs; install Kueue from https://kueue.sigs.k8s.io, or submit with "
        "--queue none",
        context_);
  }
  if (says(" is invalid") || says("(BadRequest)") || says("(NotFound)") || says("(Forbidden)")) {
    throw InputError("{} refused the request: {}", context_, answer.complaint());
  }
  throw Error("kubectl failed on {}: {}", context_, answer.complaint());
}

const Json& dig(const Json& object, const char* pointer) {
  static const Json nothing;
  const Json::json_pointer path(pointer);
  return object.contains(path) ? object.at(path) : nothing;
}

std::string text_at(const Json& object, const char* pointer) {
  const Json& value = dig(object, pointer);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace hone::launch
