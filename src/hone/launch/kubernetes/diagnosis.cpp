#include "hone/launch/kubernetes/diagnosis.h"

#include <fmt/format.h>

#include "hone/base/strings.h"
#include "hone/config/node.h"
#include "hone/launch/kubernetes/kubectl.h"

namespace hone::launch {
namespace {

// The message of the object's condition, if that has the status.
std::optional<std::string> condition(const Json& object, const char* type, const char* status) {
  for (const Json& entry : dig(object, "/status/conditions")) {
    if (entry.at("type") == type && entry.at("status") == status) {
      return entry.value("message", "");
    }
  }
  return std::nullopt;
}

int64_t number_at(const Json& object, const char* pointer, int64_t otherwise) {
  const Json& value = dig(object, pointer);
  return value.is_number() ? value.get<int64_t>() : otherwise;
}

std::string why_not_admitted(const Json& workload) {
  std::string reason = condition(workload, "QuotaReserved", "False").value_or("");
  for (const Json& check : dig(workload, "/status/admissionChecks")) {
    if (!reason.empty() || check.at("state") == "Ready") continue;
    reason = fmt::format("the admission check {} is {}: {}", text_at(check, "/name"),
                         lowercase(text_at(check, "/state")), text_at(check, "/message"));
  }
  if (reason.empty()) reason = "waiting for its turn in Kueue's queue";
  const auto eviction = condition(workload, "Evicted", "True");
  return eviction ? fmt::format("evicted: {}; {}", *eviction, reason) : reason;
}

// Empty for a pod that is only being created.
std::string why_pending(const Json& pod) {
  if (const auto message = condition(pod, "PodScheduled", "False")) return *message;
  for (const char* list : {"/status/initContainerStatuses", "/status/containerStatuses"}) {
    for (const Json& container : dig(pod, list)) {
      const std::string message = text_at(container, "/state/waiting/message");
      if (!message.empty()) return text_at(container, "/state/waiting/reason") + ": " + message;
    }
  }
  return "";
}

// The host that failed first, since the others mostly fail because it did.
void explain_failure(Status& status, const Json& pods) {
  std::pair<bool, std::string> best;
  for (const Json& pod : pods) {
    for (const Json& container : dig(pod, "/status/containerStatuses")) {
      const Json& end = dig(container, "/state/terminated");
      const int code = static_cast<int>(number_at(end, "/exitCode", 0));
      const std::pair rank(code == kStoppedStatus, text_at(end, "/finishedAt"));
      if (code == 0 || (status.exit_status && rank >= best)) continue;
      best = rank;
      status.exit_status = code;
      if (code == kStoppedStatus) continue;
      const std::string words = text_at(end, "/reason") == "OOMKilled"
                                    ? "out of memory"
                                    : config::split(trim(text_at(end, "/message")), "\n").back();
      status.reason = fmt::format("exit status {} in {}{}{:.300}", code,
                                  text_at(pod, "/metadata/name"), words.empty() ? "" : ": ", words);
    }
  }
}

}  // namespace

Status jobset_status(const Json& jobset) {
  Status status{.name = text_at(jobset, "/metadata/name"),
                .state = State::kStarting,
                .hosts = 0,
                .restarts = number_at(jobset, "/status/restarts", 0),
                .submitted = text_at(jobset, "/metadata/creationTimestamp")};
  int64_t unready = 0;
  for (const Json& job : dig(jobset, "/spec/replicatedJobs")) {
    unready += number_at(job, "/replicas", 1);
    status.hosts +=
        number_at(job, "/replicas", 1) * number_at(job, "/template/spec/parallelism", 1);
  }
  for (const Json& job : dig(jobset, "/status/replicatedJobsStatus")) {
    unready -= number_at(job, "/ready", 0) + number_at(job, "/succeeded", 0);
  }
  if (condition(jobset, "Completed", "True")) {
    status.state = State::kSucceeded;
    status.exit_status = 0;
  } else if (const auto message = condition(jobset, "Failed", "True")) {
    status.state = State::kFailed;
    status.reason = *message;
  } else if (dig(jobset, "/spec/suspend") == true) {
    status.state = State::kQueued;
    status.reason = "suspended, and no Kueue Workload stands for it; is Kueue running?";
  } else if (unready <= 0) {
    status.state = State::kRunning;
  }
  return status;
}

void explain_from_workloads(Status& status, const Json& jobset, const Json& workloads) {
  for (const Json& workload : workloads) {
    if (dig(workload, "/metadata/ownerReferences/0/uid") != dig(jobset, "/metadata/uid")) continue;
    if (condition(workload, "Admitted", "True")) {
      if (status.state == State::kQueued) status.reason = "admitted, and about to start";
    } else {
      status.state = State::kQueued;
      status.reason = why_not_admitted(workload);
    }
  }
}

void explain_from_pods(Status& status, const Json& pods) {
  if (status.state == State::kFailed) explain_failure(status, pods);
  if (status.state != State::kStarting) return;
  int64_t started = 0;
  for (const Json& pod : pods) {
    const std::string phase = text_at(pod, "/status/phase");
    started += phase == "Running" || phase == "Succeeded" ? 1 : 0;
    const std::string why = phase == "Pending" ? why_pending(pod) : "";
    if (!why.empty()) status.reason = text_at(pod, "/metadata/name") + ": " + why;
  }
  if (status.reason.empty() && !pods.empty()) {
    status.reason = fmt::format("{} of {} pods have started", started, status.hosts);
  }
}

}  // namespace hone::launch
