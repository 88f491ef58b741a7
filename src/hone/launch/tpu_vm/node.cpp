#include "hone/launch/tpu_vm/node.h"

#include "hone/base/error.h"
#include "hone/launch/shell.h"

namespace hone::launch {
namespace {

constexpr const char* kMarkLabel = "hone-job";
constexpr const char* kQueuedResources = "queued-resources";

}  // namespace

Arguments TpuNode::gcloud(const Arguments& words, const char* group) const {
  Arguments all = Arguments{"gcloud", "compute", "tpus", group} + words;
  all.push_back("--zone=" + zone);
  if (!project.empty()) all.push_back("--project=" + project);
  all.emplace_back("--quiet");
  return all;
}

Arguments TpuNode::create(const JobSpec& job) const {
  const Machine& machine = job.machine;
  Arguments words = {"create", name,
                     (is_queued ? "--runtime-version=" : "--version=") +
                         job.keys.runtime.value_or(machine.runtime),
                     fmt::format("--labels={}={}", kMarkLabel, mark)};
  if (machine.is_usual_topology) {
    words.push_back("--accelerator-type=" + machine.name);
  } else {
    words = words + Arguments{"--type=" + machine.generation, "--topology=" + machine.topology};
  }
  if (job.keys.spot) words.emplace_back("--spot");
  const config::TpuVm keys = job.keys.tpu_vm.value_or(config::TpuVm{});
  if (keys.reserved && job.keys.spot)
    job.refuse("tpu_vm.reserved", "a spot TPU is not reserved; remove one of the two");
  if (keys.reserved) words.emplace_back("--reserved");
  if (keys.network) words.push_back("--network=" + *keys.network);
  if (keys.subnetwork) words.push_back("--subnetwork=" + *keys.subnetwork);
  if (keys.service_account) words.push_back("--service-account=" + *keys.service_account);
  return is_queued ? gcloud(words + Arguments{"--node-id=" + name}, kQueuedResources)
                   : gcloud(words);
}

Arguments TpuNode::copy(const fs::path& folder) const {
  return gcloud({"scp", folder, name + ":", "--recurse", "--worker=all"});
}

Arguments TpuNode::run(const std::string& command) const {
  return gcloud({"ssh", name, "--worker=all", "--command=" + command});
}

Arguments TpuNode::deletion() const {
  return is_queued ? gcloud({"delete", name, "--force"}, kQueuedResources)
                   : gcloud({"delete", name});
}

std::optional<Json> TpuNode::describe_in(const char* group) const {
  const Finished answer = run_program(gcloud({"describe", name, "--format=json"}, group));
  if (answer.ok()) return parse_json(answer.output, "gcloud's answer");
  if (answer.errors.find("NOT_FOUND") != std::string::npos) return std::nullopt;
  throw Error("gcloud cannot describe {}: {}", name, answer.complaint());
}

std::optional<Json> TpuNode::describe() const {
  const std::optional<Json> request = is_queued ? describe_in(kQueuedResources) : std::nullopt;
  if (!request) return describe_in("tpu-vm");
  const auto text = [&](const char* pointer) {
    return request->value(Json::json_pointer(pointer), "");
  };
  std::string state = text("/state/state");
  if (state == "ACTIVE") {
    if (std::optional<Json> node = describe_in("tpu-vm")) return node;
    state = "DELETED";
  } else if (state.starts_with("SUSPEND") || state == "DELETING") {
    state = text("/state/stateInitiator") == "SERVICE" ? "PREEMPTED" : "DELETED";
  } else if (state != "FAILED") {
    state = "QUEUED";
  }
  return Json{
      {"state", state},
      {"labels", request->value(Json::json_pointer("/tpu/nodeSpec/0/node/labels"), Json::object())},
      {"problem", text("/state/failedData/error/message")}};
}

bool TpuNode::is_ours(const Json& description) const {
  return description.value("labels", Json::object()).value(kMarkLabel, "") == mark;
}

void TpuNode::remove() const {
  // About eight minutes in all: a TPU that is being made or repaired refuses at first.
  constexpr int kTries = 10;
  std::string problem;
  for (int attempt = 0; attempt < kTries; ++attempt) {
    if (attempt > 0) sleep_for(0.5 * (1 << attempt));
    try {
      const auto description = describe();
      if (!description || !is_ours(*description)) return;
      const Finished answer = run_program(deletion());
      if (answer.ok()) return;
      problem = answer.complaint();
    } catch (const InputError&) {
      throw;
    } catch (const Error& error) {
      problem = error.what();
    }
  }
  throw Error("the TPU may still be billed; delete it with `{}`. {}", shell_line(deletion()),
              problem);
}

}  // namespace hone::launch
