#include "hone/launch/kubernetes/queues.h"

#include <algorithm>
#include <set>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/launch/kubernetes/jobset.h"
#include "hone/launch/kubernetes/kubectl.h"
#include "hone/launch/kubernetes/manifest_text.h"
#include "hone/launch/quantities.h"

namespace hone::launch {
namespace {

// A kind of node, and how many of its devices there are.
struct Flavor {
  Machine machine;
  int64_t devices = 0;

  std::string name() const {
    if (machine.kind == Machine::Kind::kAny) return "cpu";
    if (machine.accelerator.empty()) return "gpu";
    return machine.accelerator + (machine.is_tpu() ? "-" + machine.topology : "");
  }
};

struct Capacity {
  std::vector<Flavor> accelerators;
  int64_t cores = 0;  // Of the machines without one; 0 if unknown.

  void add(const Flavor& flavor) {
    const auto same = std::ranges::find(accelerators, flavor.name(), &Flavor::name);
    if (same == accelerators.end()) {
      accelerators.push_back(flavor);
    } else {
      same->devices += flavor.devices;
    }
  }
};

Capacity capacity_of_pools(std::span<const std::string> pools) {
  Capacity capacity;
  for (const std::string& pool : pools) {
    const config::Names parts = config::split(pool, "=");
    const int64_t count = parts.size() == 1 ? 1 : parse_count(parts[1]).value_or(0);
    if (parts.size() > 2 || count == 0 || count > 1'000'000) {
      throw InputError("`{:.60}` is no pool; write one like v6e-16=4 or v5p-4x4x8=2", pool);
    }
    const Machine machine = find_machine(parts[0], "");
    if (machine.is_tpu() && machine.type.empty()) throw InputError("GKE has no {}", machine.name);
    capacity.cores += machine.cores * machine.hosts * count;
    if (machine.devices > 0) capacity.add({machine, machine.devices * machine.hosts * count});
  }
  return capacity;
}

Capacity capacity_of_nodes(const Kubectl& kubectl) {
  Capacity capacity;
  for (const Json& node : kubectl.items({"nodes"})) {
    const auto count = [&](const char* pointer) {
      return parse_count(text_at(node, pointer)).value_or(0);
    };
    const int64_t chips = count("/status/capacity/google.com~1tpu");
    const int64_t gpus = count("/status/capacity/nvidia.com~1gpu");
    const Json& labels = dig(node, "/metadata/labels");
    if (chips > 0) {
      capacity.add({{.kind = Machine::Kind::kTpu,
                     .accelerator = text_at(labels, "/cloud.google.com~1gke-tpu-accelerator"),
                     .topology = text_at(labels, "/cloud.google.com~1gke-tpu-topology")},
                    chips});
    } else if (gpus > 0) {
      capacity.add({{.kind = Machine::Kind::kGpu,
                     .accelerator = text_at(labels, "/cloud.google.com~1gke-accelerator")},
                    gpus});
    } else {
      capacity.cores += count("/status/capacity/cpu");
    }
  }
  if (capacity.cores == 0 && capacity.accelerators.empty()) {
    throw InputError("{} has no nodes now; name its pools, as in `hone job queues v6e-16=4`",
                     kubectl.context());
  }
  return capacity;
}

std::vector<Json> queue_manifests(const Place& place, const Capacity& capacity,
                                  const std::string& api) {
  // Kueue admits no request that a queue lacks a quota for, even where only devices are scarce.
  constexpr int64_t kAnyCores = 1'000'000;
  constexpr const char* kAnyMemory = "1Ei";
  std::vector<Json> manifests;
  const auto add = [&](const char* kind, const std::string& name, Json spec) {
    manifests.push_back({{"apiVersion", "kueue.x-k8s.io/" + api},
                         {"kind", kind},
                         {"metadata", {{"name", name}}},
                         {"spec", std::move(spec)}});
  };
  std::set<std::string> devices;
  for (const Flavor& flavor : capacity.accelerators) devices.insert(flavor.machine.resource());
  std::vector<Flavor> flavors(1);
  flavors.insert(flavors.end(), capacity.accelerators.begin(), capacity.accelerators.end());
  Json group = {
      {"coveredResources", Arguments{"cpu", "memory"} + Arguments(devices.begin(), devices.end())}};
  for (const Flavor& flavor : flavors) {
    const Machine& machine = flavor.machine;
    Json spec = Json::object();
    for (const auto& [label, value] : machine.node_labels()) {
      if (!value.empty()) spec["nodeLabels"][label] = value;
    }
    // The taint keeps a job that wants only cores from being given an accelerator's flavor.
    if (flavor.devices > 0) {
      spec["nodeTaints"].push_back(
          {{"key", machine.resource()}, {"value", "present"}, {"effect", "NoSchedule"}});
    }
    add("ResourceFlavor", flavor.name(), spec);
    const bool counts_cores = flavor.devices == 0 && capacity.cores > 0;
    Json quotas = {{{"name", "cpu"}, {"nominalQuota", counts_cores ? capacity.cores : kAnyCores}},
                   {{"name", "memory"}, {"nominalQuota", kAnyMemory}}};
    for (const std::string& device : devices) {
      quotas.push_back(
          {{"name", device}, {"nominalQuota", device == machine.resource() ? flavor.devices : 0}});
    }
    group["flavors"].push_back({{"name", flavor.name()}, {"resources", quotas}});
  }
  const std::string queue = place.keys.queue.value_or(kUsualQueue);
  add("ClusterQueue", queue,
      {{"namespaceSelector", Json::object()},
       {"preemption", {{"withinClusterQueue", "LowerPriority"}}},
       {"resourceGroups", Json::array({group})}});
  add("LocalQueue", queue, {{"clusterQueue", queue}});
  if (const auto name_space = place.kubernetes().name_space) {
    manifests.back()["metadata"]["namespace"] = *name_space;
  }
  // xpk's names and values, so that both launchers can share a cluster.
  for (const auto& [name, value] : {std::pair{"very-low", 100},
                                    {"low", 250},
                                    {"medium", 500},
                                    {"high", 750},
                                    {"very-high", 1000}}) {
    manifests.push_back({{"apiVersion", "scheduling.k8s.io/v1"},
                         {"kind", "PriorityClass"},
                         {"metadata", {{"name", name}}},
                         {"value", value}});
  }
  return manifests;
}

}  // namespace

std::vector<Json> make_queues(const Place& place, const QueueRequest& request) {
  Capacity capacity = capacity_of_pools(request.pools);
  std::optional<Kubectl> kubectl;
  if (request.pools.empty() || request.apply) kubectl.emplace(place);
  if (request.pools.empty()) capacity = capacity_of_nodes(*kubectl);
  std::string api = request.kueue_api;
  if (api.empty()) {
    const std::string served = kubectl ? kubectl->run({"api-versions"}) : "";
    const bool is_older = served.find("kueue.x-k8s.io/v1beta1") != std::string::npos &&
                          served.find("kueue.x-k8s.io/v1beta2") == std::string::npos;
    api = is_older ? "v1beta1" : "v1beta2";
  }
  std::vector<Json> manifests = queue_manifests(place, capacity, api);
  if (request.apply) {
    // Kueue would refuse it, but only after the flavors have been changed.
    const std::string queue = place.keys.queue.value_or(kUsualQueue);
    const auto old = kubectl->find("localqueues.kueue.x-k8s.io", queue);
    if (const std::string target = old ? text_at(*old, "/spec/clusterQueue") : queue;
        target != queue) {
      throw InputError(
          "the LocalQueue {} leads to the ClusterQueue {} already, and jobs can use it as it is; "
          "for queues of hone's own, name another with --queue",
          queue, target);
    }
    const std::string text = manifests_text(manifests);
    log::info("{}", trim(kubectl->run({"apply", "--validate=strict", "--filename=-"}, text)));
  }
  return manifests;
}

}  // namespace hone::launch
