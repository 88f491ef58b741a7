#include "hone/launch/kubernetes/volumes.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/launch/shipping.h"

namespace hone::launch {
namespace {

// Nodes reach a Filestore instance by its address alone.
std::string with_filestore_address(const JobSpec& job, std::string mount) {
  if (!mount.starts_with(kFilestore)) return mount;
  const std::string name =
      mount.substr(kFilestore.size(), mount.find('/', kFilestore.size()) - kFilestore.size());
  if (name.find_first_not_of("0123456789.") == std::string::npos) return mount;
  Arguments words = {"gcloud", "filestore", "instances", "list", "--format=json", "--quiet"};
  if (job.keys.project) words.push_back("--project=" + *job.keys.project);
  const Finished answer = run_program(words);
  if (!answer.ok())
    job.refuse("mounts", "gcloud cannot list Filestore's instances, so give the IP address: " +
                             answer.complaint());
  config::Names addresses;
  for (const Json& instance : parse_json(answer.output, "gcloud's answer")) {
    if (text_at(instance, "/name").ends_with("/" + name))
      addresses.push_back(text_at(instance, "/networks/0/ipAddresses/0"));
  }
  if (addresses.size() != 1) {
    job.refuse("mounts",
               fmt::format("the project has {} Filestore instances named `{}`; give the IP address",
                           addresses.size(), name));
  }
  return mount.replace(kFilestore.size(), name.size(), addresses[0]);
}

// GKE adds these drivers' containers only to a pod that asks. The annotations are xpk's.
void ask_for_driver(config::Kubernetes& keys, const std::string& type) {
  const auto annotate = [&](const char* setting, const char* value) {
    const std::string name = fmt::format("gke-{}/{}", type, setting);
    if (std::ranges::none_of(keys.annotations, [&](const auto& set) { return set.first == name; }))
      keys.annotations.emplace_back(name, value);
  };
  if (type == "gcsfuse" || type == "parallelstore") annotate("volumes", "true");
  if (type != "gcsfuse") return;
  for (const char* limit : {"cpu-limit", "memory-limit", "ephemeral-storage-limit"})
    annotate(limit, "0");
}

Json storage_objects(const Kubectl& kubectl) {
  const Finished answer = kubectl.attempt({"get", "storages.xpk.x-k8s.io", "--output=json"});
  if (answer.ok()) return parse_json(answer.output, "kubectl's answer").at("items");
  if (answer.errors.find("doesn't have a resource type") == std::string::npos) kubectl.fail(answer);
  return Json::array();
}

void mount_storage(JobSpec& job, const Kubectl& kubectl) {
  config::Kubernetes& keys = job.keys.kubernetes.value();
  config::Names missing = std::exchange(keys.storage, {});
  for (const Json& storage : storage_objects(kubectl)) {
    const bool is_named = std::erase(missing, text_at(storage, "/metadata/name")) > 0;
    if (!is_named && !(keys.auto_mount && dig(storage, "/spec/auto_mount") == true)) continue;
    job.keys.mounts.push_back(fmt::format("{}:{}:{}", text_at(storage, "/spec/pvc"),
                                          text_at(storage, "/spec/mount_point"),
                                          dig(storage, "/spec/readonly") == true ? "ro" : "rw"));
    ask_for_driver(keys, text_at(storage, "/spec/type"));
  }
  if (!missing.empty()) {
    job.refuse("kubernetes.storage",
               fmt::format("the cluster has no Storage `{}`; see `xpk storage list`", missing[0]));
  }
}

}  // namespace

void look_up_volumes(JobSpec& job, const Kubectl& kubectl) {
  for (std::string& mount : job.keys.mounts) mount = with_filestore_address(job, mount);
  if (job.kubernetes().auto_mount || !job.kubernetes().storage.empty()) mount_storage(job, kubectl);
}

}  // namespace hone::launch
