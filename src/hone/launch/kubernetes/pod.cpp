#include "hone/launch/kubernetes/pod.h"

#include <algorithm>
#include <cctype>

#include "hone/base/base64.h"
#include "hone/config/text_file.h"
#include "hone/launch/shell.h"
#include "hone/launch/shipping.h"

namespace hone::launch {
namespace {

// The JobSet CRD does not check a pod's names, so a bad one would fail only after admission.
std::string checked_name(const JobSpec& job, const std::string& key, const std::string& name) {
  constexpr size_t kLongest = 253;
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789-.";
  if (name.empty() || name.size() > kLongest || name.starts_with('-') || name.ends_with('-') ||
      name.find_first_not_of(kAllowed) != std::string::npos) {
    job.refuse(key, "not the name of a Kubernetes object; use lower-case letters, digits and -");
  }
  return name;
}

bool is_key_character(unsigned char c) {
  return std::isalnum(c) || c == '-' || c == '_' || c == '.';
}

Json secret_variable(const JobSpec& job, const std::string& name, const std::string& reference) {
  const config::Names parts = config::split(reference, "/");
  const std::string key = parts.size() == 1 ? name : parts[1];
  if (parts.size() > 2 || key.empty() || !std::ranges::all_of(key, is_key_character)) {
    job.refuse("secrets." + name, "name a Secret and its key, as in hugging-face/token");
  }
  const Json source = {{"name", checked_name(job, "secrets." + name, parts[0])}, {"key", key}};
  return {{"name", name}, {"valueFrom", {{"secretKeyRef", source}}}};
}

Json volume_of(const JobSpec& job, const Mount& mount, bool has_host_network) {
  if (mount.source.starts_with(kFilestore)) {
    const size_t slash = std::min(mount.source.find('/', kFilestore.size()), mount.source.size());
    if (slash + 1 >= mount.source.size())
      job.refuse("mounts", "write filestore://INSTANCE/SHARE:/FOLDER");
    return {{"nfs",
             {{"server", mount.source.substr(kFilestore.size(), slash - kFilestore.size())},
              {"path", mount.source.substr(slash)}}}};
  }
  if (mount.source.starts_with('/')) return {{"hostPath", {{"path", mount.source}}}};
  if (!mount.source.starts_with("gs://")) {
    return {{"persistentVolumeClaim", {{"claimName", checked_name(job, "mounts", mount.source)}}}};
  }
  std::string path = mount.source.substr(5);
  if (path.ends_with('/')) path.pop_back();
  if (path.find(',') != std::string::npos)
    job.refuse("mounts", "a bucket's folder can hold no `,`");
  const size_t slash = path.find('/');
  std::string options = "implicit-dirs";
  if (slash != std::string::npos) options += ",only-dir=" + path.substr(slash + 1);
  // A run commits by renaming folders, which the driver otherwise refuses.
  if (mount.is_writable) options += ",rename-dir-limit=200000";
  Json attributes = {{"bucketName", path.substr(0, slash)}, {"mountOptions", options}};
  // Or else it would use the node's account.
  if (has_host_network && job.kubernetes().service_account)
    attributes["hostNetworkPodKSA"] = "true";
  return {{"csi",
           {{"driver", "gcsfuse.csi.storage.gke.io"},
            {"readOnly", !mount.is_writable},
            {"volumeAttributes", attributes}}}};
}

}  // namespace

std::string unexpanded(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) == "$(" || text.substr(i, 2) == "$$") escaped += '$';
    escaped += text[i];
  }
  return escaped;
}

Json plain_variable(const std::string& name, const std::string& value) {
  return {{"name", name}, {"value", value}};
}

Json metadata_variable(const std::string& name, const std::string& field) {
  return {{"name", name}, {"valueFrom", {{"fieldRef", {{"fieldPath", "metadata." + field}}}}}};
}

Json labels_of(const JobSpec& job) {
  return {{"app.kubernetes.io/managed-by", "hone"}, {"app.kubernetes.io/instance", job.name}};
}

Json bare_pod(const JobSpec& job) {
  const config::Kubernetes keys = job.kubernetes();
  // A service named hone-train would set HONE_TRAIN_PORT, and more that look like config keys.
  Json spec = {{"restartPolicy", "Never"},
               {"terminationGracePeriodSeconds", job.grace},
               {"enableServiceLinks", false}};
  if (job.keys.priority) {
    spec["priorityClassName"] = checked_name(job, "priority", *job.keys.priority);
  }
  if (keys.service_account) {
    spec["serviceAccountName"] =
        checked_name(job, "kubernetes.service_account", *keys.service_account);
  }
  if (keys.scheduler) spec["schedulerName"] = *keys.scheduler;
  for (const std::string& secret : keys.pull_secrets) {
    spec["imagePullSecrets"].push_back(
        {{"name", checked_name(job, "kubernetes.pull_secrets", secret)}});
  }
  Json metadata = {{"labels", labels_of(job)}};
  for (const auto& [name, value] : keys.annotations) metadata["annotations"][name] = value;
  return {{"metadata", metadata}, {"spec", spec}};
}

void use_host_network(Json& pod) {
  pod["spec"]["hostNetwork"] = true;
  pod["spec"]["dnsPolicy"] = "ClusterFirstWithHostNet";
}

void place_on_machines(Json& pod, const JobSpec& job) {
  const config::Kubernetes keys = job.kubernetes();
  const Machine& machine = job.machine;
  Json& spec = pod["spec"];
  const auto select = [&](const std::string& label, const std::string& value) {
    spec["nodeSelector"][label] = value;
  };
  const auto tolerate = [&](const std::string& taint) {
    spec["tolerations"].push_back({{"key", taint}, {"operator", "Exists"}});
  };
  for (const auto& [label, value] : machine.node_labels()) select(label, value);
  if (machine.is_tpu() || job.gpus > 0) tolerate(machine.resource());
  if (machine.type.starts_with("a4x")) tolerate("kubernetes.io/arch");  // GKE taints Arm nodes.
  const std::string policy = keys.placement_policy.value_or(
      machine.generation == "tpu7x" && machine.hosts > 1
          ? fmt::format("{}-{}-placement-policy", machine.name, machine.topology)
          : "none");
  if (policy != "none") select("cloud.google.com/placement-policy-name", policy);
  if (job.keys.spot) {
    select("cloud.google.com/gke-spot", "true");
    tolerate("cloud.google.com/gke-spot");
  }
  if (job.keys.reservation) select("cloud.google.com/reservation-name", *job.keys.reservation);
  Json choices;
  for (const auto& [label, value] : keys.node_selector) {
    select(label, value);
    if (value.find('|') == std::string::npos) continue;
    spec["nodeSelector"].erase(label);
    choices.push_back({{"key", label}, {"operator", "In"}, {"values", config::split(value, "|")}});
  }
  if (choices.is_null()) return;
  spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
      ["nodeSelectorTerms"]
          .push_back({{"matchExpressions", choices}});
}

Json main_container(const JobSpec& job, const Json& variables) {
  if (!job.keys.image) job.refuse("image", "missing; name the container image with --image");
  // A ConfigMap's files are links, and cannot be written.
  const std::string copy_of_folder =
      job.keys.folder ? fmt::format("[ ! -d {0}/{1} ] || cp -RL {0}/{1}/. . || exit 2\n",
                                    kShippedFolder, kShippedApp)
                      : "";
  const Arguments words =
      job.training
          ? Arguments{"hone", "train", fmt::format("{}/{}", kShippedFolder, kShippedConfig)}
          : stoppable(copy_of_folder + *job.keys.command);
  Json container = {{"name", kMainContainer}, {"image", *job.keys.image}};
  for (const std::string& word : words) container["command"].push_back(unexpanded(word));
  if (job.keys.folder) container["workingDir"] = "/app";
  Json& env = container["env"] = variables;
  const auto set = [&](Json variable) {
    const auto same = std::ranges::find_if(
        env, [&](const Json& other) { return other.at("name") == variable.at("name"); });
    (same == env.end() ? env.emplace_back() : *same) = std::move(variable);
  };
  if (!job.keys.files.empty()) {
    set(plain_variable("JOB_FILES", fmt::format("{}/files", kShippedFolder)));
  }
  for (const auto& [name, value] : job.keys.env) set(plain_variable(name, unexpanded(value)));
  for (const auto& [name, secret] : job.keys.secrets) set(secret_variable(job, name, secret));
  container["terminationMessagePolicy"] = "FallbackToLogsOnError";
  return container;
}

void mount_volume(Json& pod, const std::string& name, Json volume, const std::string& folder,
                  bool is_writable) {
  Json mount = {{"name", name}, {"mountPath", folder}};
  if (!is_writable) mount["readOnly"] = true;
  for (Json& container : pod["spec"]["containers"]) container["volumeMounts"].push_back(mount);
  volume["name"] = name;
  pod["spec"]["volumes"].push_back(std::move(volume));
}

void mount_job_volumes(Json& pod, const JobSpec& job, const JobFiles& files) {
  int count = 0;
  for (const Mount& mount : read_mounts(job)) {
    const Json volume = volume_of(job, mount, pod["spec"].contains("hostNetwork"));
    if (volume.contains("csi"))
      pod["metadata"]["annotations"].emplace("gke-gcsfuse/volumes", "true");
    mount_volume(pod, fmt::format("mount-{}", ++count), volume, mount.folder, mount.is_writable);
  }
  if (!files.volume.is_null()) mount_volume(pod, "files", files.volume, kShippedFolder, false);
}

JobFiles files_of(const JobSpec& job) {
  const std::string name = job.name + "-files";
  Json map = {{"apiVersion", "v1"},
              {"kind", "ConfigMap"},
              {"metadata", {{"name", name}, {"labels", labels_of(job)}}}};
  Json items;
  for (const auto& [path, content] : files_to_ship(job)) {
    std::string key = fs::path(path).filename();
    std::ranges::replace_if(key, std::not_fn(is_key_character), '_');
    if (path != kShippedConfig) key = fmt::format("{}-{:.200}", items.size() + 1, key);
    items.push_back({{"key", key}, {"path", path}});
    if (content.starts_with("#!")) items.back()["mode"] = 0755;
    const bool is_text = config::is_utf8(content);
    map[is_text ? "data" : "binaryData"][key] = is_text ? content : to_base64(content);
  }
  if (items.is_null()) return {};
  return {map, {{"configMap", {{"name", name}, {"items", items}}}}};
}

Json replicated_job(const std::string& name, int64_t replicas, int64_t hosts, Json pod) {
  const Json spec = {{"completionMode", "Indexed"},
                     {"parallelism", hosts},
                     {"completions", hosts},
                     {"backoffLimit", 0},
                     {"template", std::move(pod)}};
  return {{"name", name}, {"replicas", replicas}, {"template", {{"spec", spec}}}};
}

}  // namespace hone::launch
