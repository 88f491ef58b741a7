#include "hone/parallel/hosts.h"

#include <algorithm>
#include <charconv>
#include <initializer_list>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/dotenv.h"

namespace hone::parallel {
namespace {

constexpr int kMostHosts = 1 << 16;
constexpr int kUsualPort = 29500;

const char* first_set(std::initializer_list<const char*> names) {
  const auto* found =
      std::ranges::find_if(names, [](const char* name) { return environment(name).has_value(); });
  return found == names.end() ? nullptr : *found;
}

std::optional<std::string> value_of(const char* variable, const Hosts::Variables& defaults) {
  if (auto value = environment(variable)) return value;
  return defaults.contains(variable) ? std::optional(defaults.at(variable)) : std::nullopt;
}

int number_in(const char* variable, int lowest, int highest,
              const Hosts::Variables& defaults = {}) {
  const std::string text(trim(value_of(variable, defaults).value_or("")));
  int number = -1;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < lowest ||
      number > highest) {
    throw InputError("{}: is `{:.40}`; set it to a whole number from {} to {}", variable, text,
                     lowest, highest);
  }
  return number;
}

// Of a list such as `rack[1-2]-node[03-07,09],other`.
std::string first_name(std::string_view list) {
  std::string name;
  for (size_t at = 0; at < list.size() && list[at] != ','; ++at) {
    if (list[at] != '[') {
      name += list[at];
      continue;
    }
    name += list.substr(at + 1, list.find_first_of("-,]", at) - at - 1);
    at = std::min(list.find(']', at), list.size());
  }
  return std::string(trim(name));
}

void count_hosts(Hosts& hosts, const char* count, std::initializer_list<const char*> indices) {
  hosts.launcher = count;
  hosts.count = number_in(count, 1, kMostHosts);
  const char* index = first_set(indices);
  if (index == nullptr) index = *indices.begin();
  if (hosts.count > 1) hosts.index = number_in(index, 0, hosts.count - 1);
}

// In JAX's order: a slice after another, and the coordinator first.
void count_tpu_hosts(Hosts& hosts, const Hosts::Variables& defaults) {
  const auto workers = value_of("TPU_WORKER_HOSTNAMES", defaults);
  if (!workers) return;
  hosts.launcher = "TPU_WORKER_HOSTNAMES";
  const int each = static_cast<int>(std::ranges::count(*workers, ',')) + 1;
  if (each > 1) hosts.index = number_in("TPU_WORKER_ID", 0, each - 1, defaults);
  hosts.address = first_name(*workers);
  if (value_of("MEGASCALE_NUM_SLICES", defaults))
    hosts.slices = number_in("MEGASCALE_NUM_SLICES", 1, kMostHosts / each, defaults);
  hosts.count = each * hosts.slices;
  if (hosts.slices == 1) return;
  hosts.index += each * number_in("MEGASCALE_SLICE_ID", 0, hosts.slices - 1, defaults);
  const auto coordinator = value_of("MEGASCALE_COORDINATOR_ADDRESS", defaults);
  if (!coordinator) {
    throw InputError(
        "MEGASCALE_COORDINATOR_ADDRESS: is not set, though there are {} slices; set it to the name "
        "of the first slice's first host",
        hosts.slices);
  }
  hosts.address = coordinator->substr(0, coordinator->find(':'));
}

Hosts launched_hosts(const std::function<Hosts::Variables()>& ask_tpu_vm) {
  Hosts hosts{.address = "", .port = kUsualPort, .are_one_machine = false};
  // Batch scripts often export NNODES for their own use.
  const char* count = first_set({"NNODES", "PET_NNODES"});
  const auto indices = {"NODE_RANK", "PET_NODE_RANK", "JOB_COMPLETION_INDEX"};
  const auto nodes = environment("SLURM_STEP_NODELIST");
  if (environment("WORLD_SIZE") && environment("RANK")) {
    count_hosts(hosts, "WORLD_SIZE", {"RANK"});
    hosts.are_single_processes = true;
    hosts.are_one_machine = environment("LOCAL_WORLD_SIZE") == environment("WORLD_SIZE");
    hosts.launcher_serves_store = environment("TORCHELASTIC_USE_AGENT_STORE") == "True";
    hosts.attempt = environment("TORCHELASTIC_RESTART_COUNT").value_or("");
  } else if (count != nullptr && (first_set(indices) != nullptr || !nodes)) {
    count_hosts(hosts, count, indices);
  } else if (nodes) {
    // A batch script's own shell has the job's other variables too, but is no step.
    count_hosts(hosts,
                environment("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS",
                {"SLURM_PROCID"});
    hosts.address = first_name(*nodes);
    hosts.are_one_machine = hosts.address == *nodes;
    // Jobs that share a node need ports of their own, below those that Linux hands out.
    if (environment("SLURM_JOB_ID"))
      hosts.port = 15000 + number_in("SLURM_JOB_ID", 0, INT32_MAX) % 15000;
  } else {
    const bool asks = ask_tpu_vm && !environment("TPU_WORKER_HOSTNAMES");
    count_tpu_hosts(hosts, asks ? ask_tpu_vm() : Hosts::Variables());
  }
  return hosts;
}

}  // namespace

Hosts Hosts::from_environment(const std::function<Variables()>& ask_tpu_vm) {
  config::refuse_in_dotenv({"WORLD_SIZE", "NNODES", "PET_NNODES"});
  Hosts hosts = launched_hosts(ask_tpu_vm);
  if (hosts.count == 1) return {};
  config::refuse_in_dotenv({"MASTER_ADDR", "MASTER_PORT"});
  if (const char* address = first_set({"MASTER_ADDR", "PET_MASTER_ADDR"})) {
    hosts.address = trim(*environment(address));
  }
  if (const char* port = first_set({"MASTER_PORT", "PET_MASTER_PORT"})) {
    hosts.port = number_in(port, 1, 65535);
  }
  if (hosts.address.empty()) {
    throw InputError("MASTER_ADDR: is not set, though {} is {}; set it to the first host's name",
                     hosts.launcher, hosts.count);
  }
  hosts.are_one_machine |=
      hosts.address == "localhost" || hosts.address == "::1" || hosts.address.starts_with("127.");
  if (hosts.are_one_machine && !hosts.launcher_serves_store) hosts.address = "127.0.0.1";
  return hosts;
}

}  // namespace hone::parallel
