#pragma once

#include "hone/config/fields.h"

// The keys of `hone job`. A target may supply any of them, so the rules between them are checked
// at launch (launch/spec.h) and not here, where `hone train` would meet them too.
namespace hone::config {

enum class Backend { kLocal, kKubernetes, kSlurm, kTpuVm };
inline Names names_of(Backend /*tag*/) { return {"local", "kubernetes", "slurm", "tpu-vm"}; }

struct Kubernetes {
  std::optional<std::string> context;
  std::optional<std::string> name_space;
  std::optional<std::string> service_account;
  std::vector<std::string> pull_secrets;
  Named<std::string> node_selector;
  Named<std::string> annotations;
  std::vector<std::string> storage;
  bool auto_mount = false;
  std::optional<std::string> scheduler;
  Auto<std::string> placement_policy;
  Auto<bool> privileged;
  bool parallel_containers = false;
  std::string keep = "12h";

  void describe(Fields& field) {
    field("context", context, "A context of kubectl; by default `cluster`'s, or the current one.");
    field("namespace", name_space, "By default the context's.");
    field("service_account", service_account, "Whom the pods run as.");
    field("pull_secrets", pull_secrets, "Secrets for pulling the image.");
    field("node_selector", node_selector, "More labels that a node must have.");
    field("annotations", annotations, "Annotations for the pods.");
    field("storage", storage, "Storage objects of xpk to mount, by their names.");
    field("auto_mount", auto_mount, "Also mount the Storage objects that xpk mounts in every job.");
    field("scheduler", scheduler, "Another scheduler than the default one.");
    field("placement_policy", placement_policy,
          "A GKE placement policy, or `none`; `auto` is the usual name for TPU7x.");
    field("privileged", privileged,
          "Use the host's network and devices; `auto` does for TPUs and several GPU machines.");
    field("parallel_containers", parallel_containers,
          "On TPU7x, run the command twice a host, with half of the chips each.");
    field("keep", keep, "How long an ended job and its logs stay, such as `90m` or `7d`.");
  }
};

struct Pathways {
  std::string gcs_location = "gs://cloud-pathways-staging/tmp";
  std::string server_image = "us-docker.pkg.dev/cloud-tpu-v2-images/pathways/server:latest";
  std::string proxy_image = "us-docker.pkg.dev/cloud-tpu-v2-images/pathways/proxy_server:latest";
  std::optional<std::string> worker_image;
  std::optional<std::string> sidecar_image;
  std::vector<std::string> server_args;
  std::vector<std::string> proxy_args;
  std::vector<std::string> worker_args;
  std::string head_pool = "cpu-np";
  bool headless = false;
  int64_t elastic_slices = 0;
  int64_t slice_restarts = 1;

  void describe(Fields& field) {
    field("gcs_location", gcs_location, "A `gs://` folder for Pathways' own files.");
    field("server_image", server_image, "Of the resource manager.");
    field("proxy_image", proxy_image, "Of the IFRT proxy.");
    field("worker_image", worker_image, "Of the workers; by default `server_image`.");
    field("sidecar_image", sidecar_image, "Runs beside each worker, for colocated Python.");
    field("server_args", server_args, "More arguments for the resource manager.");
    field("proxy_args", proxy_args, "More arguments for the proxy.");
    field("worker_args", worker_args, "More arguments for the workers.");
    field("head_pool", head_pool,
          "The node pool that runs the command and the two servers; `pathways-np` is found too.");
    field("headless", headless, "Run no command: serve until cancelled.");
    field("elastic_slices", elastic_slices, "How many slices the program can do without.")
        .at_least(0);
    field("slice_restarts", slice_restarts, "How often an elastic slice's workers may restart.")
        .at_least(0)
        .at_most(10000);
  }
};

struct Slurm {
  std::optional<std::string> account;
  std::vector<std::string> options;

  void describe(Fields& field) {
    field("account", account, "The account to charge.");
    field("options", options, "More options of `sbatch`, each like `--constraint=h100`.");
  }
};

struct TpuVm {
  std::optional<std::string> network;
  std::optional<std::string> subnetwork;
  std::optional<std::string> service_account;
  bool reserved = false;
  bool queued = false;

  void describe(Fields& field) {
    field("network", network, "The VPC network; by default `default`.");
    field("subnetwork", subnetwork, "Its subnetwork.");
    field("service_account", service_account, "Whom the VMs run as, by its email address.");
    field("reserved", reserved, "Use the project's reservation.");
    field("queued", queued, "Ask for a queued resource, and wait until the zone has room for it.");
  }
};

struct Job {
  std::optional<std::string> name;
  std::optional<std::string> target;
  Auto<Backend> backend;
  std::optional<std::string> command;
  std::optional<std::string> image;
  std::optional<std::string> setup;

  std::optional<std::string> machine;
  std::optional<std::string> topology;
  Auto<int64_t> hosts;
  int64_t slices = 1;
  Auto<int64_t> cpus;
  std::optional<std::string> memory;
  Auto<int64_t> gpus;
  bool spot = false;
  std::optional<std::string> reservation;

  std::optional<std::string> queue;
  std::optional<std::string> priority;
  int64_t restarts = 1;
  std::vector<int64_t> restart_on;
  Auto<std::string> grace;
  std::optional<std::string> time_limit;

  Named<std::string> env;
  Named<std::string> secrets;
  std::vector<std::string> mounts;
  std::vector<std::string> files;
  std::optional<std::string> folder;
  std::optional<std::string> output_root;

  std::optional<std::string> cluster;
  std::optional<std::string> project;
  std::optional<std::string> location;
  std::optional<std::string> runtime;
  std::optional<Kubernetes> kubernetes;
  std::optional<Pathways> pathways;
  std::optional<Slurm> slurm;
  std::optional<TpuVm> tpu_vm;

  void describe(Fields& field) {
    field("name", name, "Lower-case letters, digits and hyphens; by default the file's name.");
    field("target", target, "An entry of `~/.config/hone/targets.yaml` that gives defaults.")
        .known_as({"on"});
    field("backend", backend,
          "Where to run; `auto` is `kubernetes` given an image, machine or cluster, else `local`.");
    field("command", command, "A bash command to run on every host, in place of training.");
    field("image", image, "The container image; to train, it has `hone` on its PATH.");
    field("setup", setup, "Bash to run first, such as `module load cuda` or `pip install`.");

    field("machine", machine, "A machine type, or a name such as `v6e-16` or `h100-80gb-8`.");
    field("topology", topology, "The chips of a TPU slice, such as `4x4`.");
    field("hosts", hosts, "Hosts in a slice; `auto` is what a TPU slice has, or else 1.")
        .at_least(1)
        .at_most(100000)
        .known_as({"nodes", "num_nodes"});
    field("slices", slices, "TPU slices; for other machines it multiplies `hosts`.")
        .at_least(1)
        .at_most(4096)
        .known_as({"num_slices"});
    field("cpus", cpus, "Cores on each host.").at_least(1).at_most(100000);
    field("memory", memory, "Memory on each host, such as `16Gi`.");
    field("gpus", gpus, "GPUs on each host; `auto` is what the machine has.")
        .at_least(0)
        .at_most(1024);
    field("spot", spot, "Use machines that cost less and may be taken away.");
    field("reservation", reservation, "Use the machines of this GKE reservation.");

    field("queue", queue, "A Slurm partition, or a Kueue LocalQueue; `none` goes around Kueue.")
        .known_as({"partition"});
    field("priority", priority, "A Kubernetes PriorityClass or a Slurm QOS.");
    field("restarts", restarts, "Restarts after a failure. Pre-emption and status 75 use none.")
        .at_least(0)
        .at_most(1000000)
        .known_as({"max_restarts"});
    field("restart_on", restart_on, "Restart only after these exit statuses; by default all but 2.")
        .at_least(1)
        .at_most(255);
    field("grace", grace, "From SIGTERM to SIGKILL; `auto` is `2m` to train, `30s` for a command.");
    field("time_limit", time_limit,
          "For one attempt, such as `4h`. Slurm then requeues the job; elsewhere it fails.");

    field("env", env, "Variables to set.");
    field("secrets", secrets, "Variables whose values the cluster holds, each as `SECRET/KEY`.");
    field("mounts", mounts,
          "Each `SOURCE:FOLDER[:rw]`, of a `gs://` bucket, `filestore://` share, claim or host "
          "path.");
    field("files", files, "Small files to send along, beside the config and its rewards.").path();
    field("folder", folder, "A small folder to send along; the command runs in a copy, at `/app`.")
        .path();
    field("output_root", output_root, "A folder or bucket that a relative `output_dir` goes under.")
        .path();

    field("cluster", cluster, "A GKE cluster, or a context of kubectl.");
    field("project", project, "The Google Cloud project.");
    field("location", location, "The cluster's region or zone, or the TPU VM's zone.")
        .known_as({"zone", "region"});
    field("runtime", runtime, "The TPU VM's software version; by default its generation's.");
    field("kubernetes", kubernetes, "What only Kubernetes has.");
    field("pathways", pathways, "Run the command under Pathways: `{}` takes the defaults.");
    field("slurm", slurm, "What only Slurm has.");
    field("tpu_vm", tpu_vm, "What only a TPU VM has.");
  }

  void check(const Written& written) const;
};

}  // namespace hone::config
