#include "hone/launch/kubernetes/pathways.h"

#include "hone/launch/kubernetes/jobset.h"
#include "hone/launch/quantities.h"

namespace hone::launch {
namespace {

constexpr int kProxyPort = 29000;
constexpr int kManagerPort = 29001;
constexpr int kWorkerPort = 29005;

Json jobset_label(const std::string& variable, const std::string& label) {
  return metadata_variable(variable, fmt::format("labels['jobset.sigs.k8s.io/{}']", label));
}

Json head_address(const std::string& variable) { return jobset_label(variable, "coordinator"); }

std::string manager_argument() {
  return fmt::format("--resource_manager_address=$(PATHWAYS_HEAD):{}", kManagerPort);
}

struct Server {
  const char* name;
  std::string image;
  std::vector<int> ports;  // It serves on the first.
  Arguments arguments;
  Arguments users_arguments;
  std::vector<Json> env;
  Json limits;
};

Json server_container(const config::Pathways& keys, const Server& server) {
  Arguments arguments = Arguments{fmt::format("--server_port={}", server.ports[0]),
                                  "--gcs_scratch_location=" + unexpanded(keys.gcs_location)} +
                        server.arguments;
  for (const std::string& word : server.users_arguments) arguments.push_back(unexpanded(word));
  Json container = {{"name", server.name},         {"image", server.image},
                    {"imagePullPolicy", "Always"}, {"args", arguments},
                    {"env", server.env},           {"resources", {{"limits", server.limits}}}};
  for (const int port : server.ports) {
    container["ports"].push_back({{"containerPort", port}, {"protocol", "TCP"}});
  }
  return container;
}

std::vector<Json> with_job_names(std::vector<Json> env) {
  env.push_back(metadata_variable("JOBSET_NAME", "annotations['jobset.sigs.k8s.io/jobset-name']"));
  env.push_back(metadata_variable("REPLICATED_JOB_NAME",
                                  "annotations['jobset.sigs.k8s.io/replicatedjob-name']"));
  return env;
}

void share_tmp(Json& pod) {
  const Json volume = {{"hostPath", {{"path", "/tmp"}, {"type", "DirectoryOrCreate"}}}};
  mount_volume(pod, "shared-tmp", volume, "/tmp");
}

Json pathways_program(const JobSpec& job) {
  Json program = main_container(
      job, {head_address("PATHWAYS_HEAD"), plain_variable("JOBSET_NAME", job.name),
            plain_variable("JAX_PLATFORMS", "proxy"), plain_variable("XCLOUD_ENVIRONMENT", "GCP"),
            plain_variable("JAX_BACKEND_TARGET",
                           fmt::format("grpc://$(PATHWAYS_HEAD):{}", kProxyPort))});
  program["resources"]["limits"] = {
      {"cpu", job.keys.cpus.value_or(24)},
      {"memory", job.memory > 0 ? fmt::format("{}Mi", mebibytes(job.memory)) : "100G"}};
  if (job.kubernetes().privileged.value_or(true)) program["securityContext"]["privileged"] = true;
  return program;
}

Json head_job(const JobSpec& job, const JobFiles& files) {
  const config::Pathways& keys = *job.keys.pathways;
  Server proxy{.name = "pathways-proxy",
               .image = keys.proxy_image,
               .ports = {kProxyPort},
               .arguments = {manager_argument()},
               .users_arguments = keys.proxy_args,
               .limits = {{"cpu", 16}, {"memory", "100G"}}};
  proxy.env.push_back(head_address("PATHWAYS_HEAD"));
  if (keys.elastic_slices > 0) {
    proxy.arguments.push_back(fmt::format("--num_elastic_slices={}", keys.elastic_slices));
  }
  const Server manager{
      .name = "pathways-rm",
      .image = keys.server_image,
      .ports = {kManagerPort, 29002},
      .arguments = {"--node_type=resource_manager", fmt::format("--instance_count={}", job.slices),
                    "--instance_type=" + job.machine.pathways_type},
      .users_arguments = keys.server_args,
      .env = with_job_names(
          {head_address("HOST_ADDRESS"), plain_variable("TPU_SKIP_MDS_QUERY", "true")}),
      .limits = {{"cpu", 8}, {"memory", "32G"}}};

  Json pod = bare_pod(job);
  use_host_network(pod);
  pod["spec"]["nodeSelector"][kNodePoolLabel] = keys.head_pool;
  for (const Server& server : {proxy, manager}) {
    Json container = server_container(keys, server);
    // As sidecars, they end when the user's program does.
    if (!keys.headless) container["restartPolicy"] = "Always";
    pod["spec"][keys.headless ? "containers" : "initContainers"].push_back(container);
  }
  if (!keys.headless) pod["spec"]["containers"].push_back(pathways_program(job));
  share_tmp(pod);
  mount_job_volumes(pod, job, files);
  Json head = replicated_job(kPathwaysHead, 1, 1, std::move(pod));
  head["template"]["metadata"]["annotations"][kExclusiveTopology] = "kubernetes.io/hostname";
  return head;
}

Json worker_job(const JobSpec& job) {
  const config::Pathways& keys = *job.keys.pathways;
  const Server worker{
      .name = "pathways-worker",
      .image = keys.worker_image.value_or(keys.server_image),
      .ports = {kWorkerPort, 29006, 8471, 8080},
      .arguments = {manager_argument()},
      .users_arguments = keys.worker_args,
      .env = with_job_names(
          {head_address("PATHWAYS_HEAD"), head_address("MEGASCALE_COORDINATOR_ADDRESS"),
           jobset_label("MEGASCALE_NUM_SLICES", "replicatedjob-replicas"),
           jobset_label("MEGASCALE_SLICE_ID", "job-index"),
           plain_variable("MEGASCALE_GRPC_ENABLE_XOR_TRACER", "false"),
           plain_variable("XCLOUD_ENVIRONMENT", "GCP"), plain_variable("TPU_MIN_LOG_LEVEL", "0"),
           plain_variable("TF_CPP_MIN_LOG_LEVEL", "0")}),
      .limits = {{job.machine.resource(), job.machine.devices}}};

  Json pod = bare_pod(job);
  use_host_network(pod);
  place_on_machines(pod, job);
  pod["spec"]["restartPolicy"] = "OnFailure";
  pod["spec"]["containers"].push_back(server_container(keys, worker));
  share_tmp(pod);
  mount_job_volumes(pod, job, {});  // The workers read and write checkpoints themselves.
  if (keys.sidecar_image) {
    const Json mounts = pod["spec"]["containers"][0]["volumeMounts"];
    pod["spec"]["initContainers"].push_back(
        {{"name", "colocated-python-sidecar"},
         {"image", *keys.sidecar_image},
         {"imagePullPolicy", "Always"},
         {"restartPolicy", "Always"},
         {"env",
          {plain_variable("GRPC_SERVER_ADDRESS", "0.0.0.0:50051"),
           plain_variable("PYTHONUNBUFFERED", "1")}},
         {"ports", Json::array({{{"containerPort", 50051}, {"protocol", "TCP"}}})},
         {"volumeMounts", mounts}});
  }
  Json workers = replicated_job("worker", job.slices, job.hosts, std::move(pod));
  workers["template"]["spec"]["backoffLimit"] =
      job.hosts * (keys.elastic_slices > 0 ? keys.slice_restarts : 4);
  if (job.hosts > 1) {
    workers["template"]["metadata"]["annotations"][kExclusiveTopology] = kNodePoolLabel;
  }
  return workers;
}

}  // namespace

Json pathways_spec(const JobSpec& job, const JobFiles& files) {
  const config::Pathways& keys = *job.keys.pathways;
  if (!job.machine.is_tpu()) job.refuse("pathways", "it runs on TPUs; name one with --machine");
  if (!keys.gcs_location.starts_with("gs://")) {
    job.refuse("pathways.gcs_location", "must be a folder in a bucket, like gs://BUCKET/pathways");
  }
  if (keys.elastic_slices > job.slices) {
    job.refuse("pathways.elastic_slices", fmt::format("the job has only {} slices", job.slices));
  }
  Json spec = {{"coordinator", {{"replicatedJob", kPathwaysHead}}},
               {"startupPolicy", {{"startupPolicyOrder", "InOrder"}}},
               {"replicatedJobs", {head_job(job, files), worker_job(job)}}};
  if (!keys.headless) {
    spec["successPolicy"] = {{"operator", "All"}, {"targetReplicatedJobs", {kPathwaysHead}}};
  }
  return spec;
}

}  // namespace hone::launch
