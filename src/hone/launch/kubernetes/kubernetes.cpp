#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/stopwatch.h"
#include "hone/config/keys.h"
#include "hone/launch/kubernetes/diagnosis.h"
#include "hone/launch/kubernetes/jobset.h"
#include "hone/launch/kubernetes/kubectl.h"
#include "hone/launch/kubernetes/manifest_text.h"
#include "hone/launch/kubernetes/pathways.h"
#include "hone/launch/kubernetes/pod_logs.h"
#include "hone/launch/kubernetes/volumes.h"
#include "hone/launch/records.h"
#include "hone/launch/request.h"
#include "hone/launch/shipping.h"

namespace hone::launch {
namespace {

const Arguments kTrial = {"create", "--dry-run=server", "--validate=strict", "--filename=-"};

class KubernetesLauncher : public Launcher {
 public:
  explicit KubernetesLauncher(Place place) : place_(std::move(place)) {}

  std::string render(const JobSpec& job) override { return manifests_text(manifests_of(job)); }

  void check(const JobSpec& job) override {
    if (const auto old = kubectl().find(kJobSets, job.name)) {
      refuse_name_in_use(job, jobset_status(*old).state);
    }
    JobSpec fitted = job;
    fitted.keys.queue = existing_queue(job);
    fitted.keys.priority = existing_priority(job);
    if (job.keys.pathways) fitted.keys.pathways->head_pool = existing_head_pool(job);
    look_up_volumes(fitted, kubectl());
    manifests_ = manifests_of(fitted);
    kubectl().run(kTrial, manifests_text(manifests_));
    check_pods(manifests_[0]);
    if (job.machine.has_gpudirect && job.hosts > 1) {
      log::warn("hone does not set up GPUDirect, so these hosts will talk over plain TCP");
    }
  }

  // The JobSet goes first, so that it can own the ConfigMap and take it along when it is deleted.
  void submit(const JobSpec& job) override {
    if (manifests_.empty()) check(job);
    const Json where = {
        {"kubernetes", {{"context", kubectl().context()}, {"namespace", kubectl().name_space()}}}};
    Record(config::Backend::kKubernetes, job.name).create(job, where, Json::object());
    const Arguments create = {"create", "--validate=strict", "--filename=-",
                              "--output=jsonpath={.metadata.uid}"};
    const std::string uid = kubectl().run(create, manifest_text(manifests_[0]));
    if (manifests_.size() == 1) return;
    manifests_[1]["metadata"]["ownerReferences"].push_back(
        {{"apiVersion", manifests_[0]["apiVersion"]},
         {"kind", "JobSet"},
         {"name", job.name},
         {"uid", uid}});
    const Finished answer = kubectl().attempt(create, manifest_text(manifests_[1]));
    if (answer.ok()) return;
    kubectl().attempt({"delete", kJobSets, job.name});
    kubectl().fail(answer);
  }

  std::vector<Status> list() override {
    const Json queue = workloads();
    std::vector<Status> jobs;
    for (const Json& jobset : kubectl().items({kJobSets})) {
      Status& status = jobs.emplace_back(jobset_status(jobset));
      if (status.state < State::kRunning) explain_from_workloads(status, jobset, queue);
    }
    std::ranges::stable_sort(jobs, {}, &Status::submitted);
    return jobs;
  }

  Status status(const std::string& name) override {
    const Json jobset = jobset_named(name);
    Status status = jobset_status(jobset);
    if (status.state < State::kRunning) explain_from_workloads(status, jobset, workloads());
    if (status.state == State::kStarting || status.state == State::kFailed) {
      explain_from_pods(status, kubectl().items({"pods", pods_of(name)}));
    }
    if (status.state == State::kStarting && status.reason.empty()) {
      status.reason = why_no_pods(name);
    }
    return status;
  }

  void print_logs(const std::string& name, LogOptions options) override {
    print_pod_logs(kubectl(), jobset_named(name), options);
  }

  Status cancel(const std::string& name) override {
    const Json jobset = jobset_named(name);
    Status status = jobset_status(jobset);
    kubectl().run({"delete", kJobSets, name});
    kubectl().run(
        {"delete", "configmaps",
         "--selector=app.kubernetes.io/managed-by=hone,app.kubernetes.io/instance=" + name});
    // Until its pods have saved and gone, a job of the same name would meet them.
    const auto seconds = dig(jobset, "/spec/replicatedJobs/0/template/spec/template/spec")
                             .value("terminationGracePeriodSeconds", 30.0);
    const Stopwatch watch;
    while (!kubectl().run({"get", "pods", "--output=name", pods_of(name)}).empty()) {
      if (watch.seconds() > seconds + 30) {
        log::warn("{} is deleted, but some of its pods have not ended yet", name);
        break;
      }
      sleep_for(std::clamp(watch.seconds() / 10, 0.2, 5.0));
    }
    if (!status.has_ended()) {
      status.state = State::kCancelled;
      status.reason.clear();
    }
    return status;
  }

 private:
  const Kubectl& kubectl() {
    if (!kubectl_) kubectl_.emplace(place_);
    return *kubectl_;
  }

  Json jobset_named(const std::string& name) {
    if (auto jobset = kubectl().find(kJobSets, name)) return *std::move(jobset);
    throw NoSuchJob("there is no job `{}` in the namespace {} of {}; see `hone job list`", name,
                    kubectl().name_space(), kubectl().context());
  }

  // None where the cluster lacks the kind, or the user the right to list it.
  Json items_if_any(const Arguments& words) {
    try {
      return kubectl().items(words);
    } catch (const InputError&) {
      return Json::array();
    }
  }

  Json workloads() { return items_if_any({"workloads.kueue.x-k8s.io"}); }

  // The JobSet CRD takes any pod; one that is invalid would hold its quota and never start.
  void check_pods(const Json& jobset) {
    std::vector<Json> jobs;
    for (const Json& group : dig(jobset, "/spec/replicatedJobs")) {
      jobs.push_back({{"apiVersion", "batch/v1"},
                      {"kind", "Job"},
                      {"metadata", {{"generateName", "hone-check-"}}},
                      {"spec", dig(group, "/template/spec")}});
    }
    const Finished answer = kubectl().attempt(kTrial, manifests_text(jobs));
    if (answer.errors.find(" is invalid") != std::string::npos) kubectl().fail(answer);
  }

  // A pod that the API server refuses leaves only an event.
  std::string why_no_pods(const std::string& name) {
    std::string reason = "no pod has been made yet";
    for (const Json& event : items_if_any({"events", "--field-selector=reason=FailedCreate"})) {
      for (const char* part : {kSliceJob, "worker", kPathwaysHead}) {
        if (text_at(event, "/involvedObject/name") == fmt::format("{}-{}-0", name, part)) {
          reason = text_at(event, "/message");
        }
      }
    }
    return reason;
  }

  std::string existing_queue(const JobSpec& job) {
    std::string wanted = job.keys.queue.value_or(kUsualQueue);
    if (wanted == kNoQueue) return wanted;
    config::Names queues;
    for (const Json& queue : kubectl().items({"localqueues.kueue.x-k8s.io"})) {
      queues.push_back(text_at(queue, "/metadata/name"));
    }
    if (std::ranges::count(queues, wanted) > 0) return wanted;
    if (!job.keys.queue && queues.size() == 1) return queues[0];
    job.refuse("queue", fmt::format("the namespace {} has no LocalQueue `{}`; {}",
                                    kubectl().name_space(), wanted,
                                    queues.empty() ? "make one with `hone job queues --apply`"
                                                   : "use " + config::either(queues)));
  }

  // xpk makes a pool of the default name, and gcluster's blueprints one of either.
  std::string existing_head_pool(const JobSpec& job) {
    const auto has_nodes = [&](const std::string& pool) {
      return !items_if_any({"nodes", fmt::format("--selector={}={}", kNodePoolLabel, pool)})
                  .empty();
    };
    const std::string& wanted = job.keys.pathways->head_pool;
    const bool is_default = job.source.find("pathways")->find("head_pool") == nullptr;
    return is_default && !has_nodes(wanted) && has_nodes("pathways-np") ? "pathways-np" : wanted;
  }

  // With a class that is missing, the JobSet is taken and then no pod is ever made.
  std::optional<std::string> existing_priority(const JobSpec& job) {
    if (!job.keys.priority) return std::nullopt;
    const Finished answer = kubectl().attempt({"get", "priorityclass", *job.keys.priority});
    if (answer.errors.find("(NotFound)") == std::string::npos) return job.keys.priority;
    if (job.source.find("priority")->origin == kBorrowedDefault) return std::nullopt;
    job.refuse("priority", fmt::format("the cluster has no PriorityClass `{}`; see `kubectl get "
                                       "priorityclasses`, or run `hone job queues --apply`",
                                       *job.keys.priority));
  }

  Place place_;
  std::optional<Kubectl> kubectl_;
  std::vector<Json> manifests_;
};

}  // namespace

std::unique_ptr<Launcher> make_kubernetes_launcher(const Place& place) {
  return std::make_unique<KubernetesLauncher>(place);
}

}  // namespace hone::launch
