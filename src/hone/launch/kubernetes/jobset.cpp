#include "hone/launch/kubernetes/jobset.h"

#include <algorithm>
#include <set>

#include "hone/base/log.h"
#include "hone/launch/kubernetes/pathways.h"
#include "hone/launch/kubernetes/pod.h"
#include "hone/launch/quantities.h"
#include "hone/launch/request.h"

namespace hone::launch {
namespace {

// A pod is NAME-slice-SLICE-HOST-xxxxx, and must be a DNS label.
void check_name_length(const JobSpec& job) {
  constexpr size_t kLongestLabel = 63;
  constexpr size_t kLongestUnderPathways = 22;
  const std::string suffix =
      fmt::format("-{}-{}-{}-xxxxx", kSliceJob, job.slices - 1, job.hosts - 1);
  const size_t limit = job.keys.pathways ? kLongestUnderPathways : kLongestLabel - suffix.size();
  if (job.name.size() <= limit) return;
  job.refuse("name", fmt::format("too long at {} characters; use at most {}{}, since the names "
                                 "made from it must fit in {}",
                                 job.name.size(), limit, job.keys.pathways ? " under Pathways" : "",
                                 kLongestLabel));
}

// How the hosts find each other. GKE itself tells the hosts of a TPU slice.
Json rendezvous_variables(const JobSpec& job) {
  Json env = Json::array({plain_variable("JOBSET_NAME", job.name)});
  // It is random, and only those who may read the job's objects can learn it.
  if (job.training)
    env.push_back(metadata_variable(kRunSecret, "labels['jobset.sigs.k8s.io/jobset-uid']"));
  if (job.machine.is_tpu()) return env;
  const std::string first_host = fmt::format("{0}-{1}-0-0.{0}", job.name, kSliceJob);
  const std::string hosts = std::to_string(job.hosts);
  env.push_back(plain_variable("MASTER_ADDR", first_host));
  env.push_back(plain_variable("MASTER_PORT", "29500"));
  env.push_back(plain_variable("NNODES", hosts));
  env.push_back(
      metadata_variable("NODE_RANK", "annotations['batch.kubernetes.io/job-completion-index']"));
  if (job.training) return env;
  // The names that MaxText reads.
  env.push_back(plain_variable("JAX_COORDINATOR_ADDRESS", first_host));
  if (job.gpus > 0) {
    env.push_back(plain_variable("JAX_COORDINATOR_IP", first_host));
    env.push_back(plain_variable("JAX_COORDINATOR_PORT", "6002"));
    env.push_back(plain_variable("GPUS_PER_NODE", std::to_string(job.gpus)));
  } else {
    env.push_back(plain_variable("JOB_INDEX", "0"));
    env.push_back(plain_variable("PROCESSES_IN_JOB", hosts));
    env.push_back(plain_variable("JAX_PROCESS_COUNT", hosts));
  }
  return env;
}

Json limits_of(const JobSpec& job, int64_t containers) {
  Json limits = Json::object();
  const int64_t devices = job.machine.is_tpu() ? job.machine.devices : job.gpus;
  if (devices > 0) limits[job.machine.resource()] = devices / containers;
  // The node's own daemons need a little of a whole machine.
  const int64_t cores = job.keys.cpus.value_or(
      job.machine.cores > 0 ? std::max<int64_t>(job.machine.cores * 95 / 100, 1) : 0);
  if (cores > 0) limits["cpu"] = std::max<int64_t>(cores / containers, 1);
  if (job.memory > 0) limits["memory"] = fmt::format("{}Mi", mebibytes(job.memory / containers));
  return limits;
}

Json slice_job(const JobSpec& job, const JobFiles& files) {
  const config::Kubernetes keys = job.kubernetes();
  const Machine& machine = job.machine;
  const bool is_privileged = keys.privileged.value_or(
      machine.is_tpu() || (job.gpus > 0 && job.hosts > 1 && !machine.type.empty()));
  // A TPU7x host has two NUMA nodes, with two chips on each.
  const int64_t containers =
      machine.generation == "tpu7x" && machine.devices == 4 && keys.parallel_containers ? 2 : 1;
  Json pod = bare_pod(job);
  place_on_machines(pod, job);
  Json container = main_container(job, rendezvous_variables(job));
  container["resources"]["limits"] = limits_of(job, containers);
  if (is_privileged) container["securityContext"]["privileged"] = true;
  // On the host's network, a pod has the node's identity in place of its service account's.
  const bool is_asked_for =
      keys.privileged == true &&
      job.source.find("kubernetes")->find("privileged")->origin != kBorrowedDefault;
  if (is_privileged && (is_asked_for || !keys.service_account)) use_host_network(pod);
  for (int64_t i = 1; i <= containers; ++i) {
    if (containers > 1) container["name"] = fmt::format("{}-{}", kMainContainer, i);
    pod["spec"]["containers"].push_back(container);
  }
  // NCCL and data loaders outgrow a container's 64 MiB.
  mount_volume(pod, "shared-memory", {{"emptyDir", {{"medium", "Memory"}}}}, "/dev/shm");
  mount_job_volumes(pod, job, files);
  Json replicated = replicated_job(kSliceJob, job.slices, job.hosts, std::move(pod));
  // A slice is one node pool, unless it is one host.
  if (machine.is_tpu() && job.hosts > 1) {
    replicated["template"]["metadata"]["annotations"][kExclusiveTopology] = kNodePoolLabel;
  }
  return replicated;
}

// A Job's policy can only fail the Job, with a message that names the rule. The JobSet's policy
// reads that message, and restarts all hosts together or gives up.
void add_failure_policies(Json& spec, const JobSpec& job) {
  Json& main_job = spec["replicatedJobs"][0]["template"]["spec"];
  const auto on_exit = [&](const char* test, const std::set<int64_t>& codes) {
    Json condition = {{"operator", test}, {"values", codes}};
    const Json& containers = main_job["template"]["spec"]["containers"];
    if (containers.size() == 1) condition["containerName"] = containers[0]["name"];
    return Json{{"action", "FailJob"}, {"onExitCodes", condition}};
  };
  const std::set<int64_t> retried(job.keys.restart_on.begin(), job.keys.restart_on.end());
  const Json disrupted = {{"type", "DisruptionTarget"}, {"status", "True"}};
  const Json pod_rules = {
      {{"action", "FailJob"}, {"onPodConditions", Json::array({disrupted})}},
      on_exit("In", {kStoppedStatus}),
      retried.empty() ? on_exit("In", {kBadInputStatus}) : on_exit("NotIn", retried)};
  main_job["podFailurePolicy"]["rules"] = pod_rules;
  Json rules = {
      {{"name", "stopped"},
       {"action", "RestartJobSetAndIgnoreMaxRestarts"},
       {"onJobFailureReasons", {"PodFailurePolicy"}},
       {"onJobFailureMessagePatterns", {"has condition DisruptionTarget", "exit code 75 "}}},
      {{"name", "hopeless"},
       {"action", "FailJobSet"},
       {"onJobFailureReasons", Json::array({"PodFailurePolicy", "DeadlineExceeded"})}}};
  spec["failurePolicy"] = {{"maxRestarts", job.keys.restarts}, {"rules", std::move(rules)}};
  if (job.time_limit > 0) main_job["activeDeadlineSeconds"] = job.time_limit;
}

}  // namespace

std::vector<Json> manifests_of(const JobSpec& job) {
  if (!job.kubernetes().storage.empty())
    log::warn("the cluster is not asked, so this lacks the mounts of job.kubernetes.storage");
  check_name_length(job);
  if (job.machine.is_tpu() && job.machine.type.empty()) {
    job.refuse("machine", fmt::format("GKE has no {}; use --backend tpu-vm", job.machine.name));
  }
  const config::Kubernetes keys = job.kubernetes();
  const JobFiles files = files_of(job);
  Json spec = {{"ttlSecondsAfterFinished", job.seconds_in("kubernetes.keep", keys.keep)},
               {"network", {{"enableDNSHostnames", true}, {"publishNotReadyAddresses", true}}}};
  if (job.keys.pathways) {
    spec.update(pathways_spec(job, files));
  } else {
    spec["replicatedJobs"].push_back(slice_job(job, files));
  }
  add_failure_policies(spec, job);

  Json metadata = {{"name", job.name}, {"labels", labels_of(job)}};
  const std::string queue = job.keys.queue.value_or(kUsualQueue);
  if (queue != kNoQueue) metadata["labels"][kQueueLabel] = queue;
  std::vector<Json> manifests;
  manifests.push_back({{"apiVersion", "jobset.x-k8s.io/v1alpha2"},
                       {"kind", "JobSet"},
                       {"metadata", metadata},
                       {"spec", spec}});
  if (!files.config_map.is_null()) manifests.push_back(files.config_map);
  for (Json& manifest : manifests) {
    if (keys.name_space) manifest["metadata"]["namespace"] = *keys.name_space;
  }
  return manifests;
}

}  // namespace hone::launch
