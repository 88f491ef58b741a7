#include "hone/plan/hosts.h"

#include <fmt/ranges.h>

#include "hone/backends/devices.h"
#include "hone/base/os/tpu_chips.h"
#include "hone/base/strings.h"
#include "hone/config/dotenv.h"
#include "hone/hub/http.h"

namespace hone::plan {
namespace {

TpuChips chips_for(const config::Config& config) {
  return backends::uses_tpus(config) ? find_tpu_chips() : TpuChips();
}

// Empty if the VM has no such attribute.
std::string attribute(const std::string& name) {
  constexpr int kSeconds = 10;
  config::refuse_in_dotenv({"GCE_METADATA_HOST"});
  const std::string url =
      fmt::format("http://{}/computeMetadata/v1/instance/attributes/{}",
                  environment("GCE_METADATA_HOST").value_or("metadata.google.internal"), name);
  try {
    const auto [response, text] =
        hub::HttpClient(url, hub::Credentials::none())
            .ask({.url = url, .timeout = kSeconds, .headers = {"Metadata-Flavor: Google"}},
                 "the TPU VM's metadata");
    return response.ok() ? text : "";
  } catch (const hub::NetworkError& error) {
    throw InputError(
        "device: cannot find the TPU's other hosts: {}; set TPU_WORKER_HOSTNAMES and TPU_WORKER_ID",
        error.what());
  }
}

// Under the names of the variables that GKE sets.
parallel::Hosts::Variables ask_tpu_vm() {
  config::Names addresses;  // Each worker is NAME:NUMBER:ADDRESS.
  for (const std::string& worker : config::split(attribute("worker-network-endpoints"), ","))
    addresses.push_back(worker.substr(worker.rfind(':') + 1));
  if (addresses.empty()) return {};
  parallel::Hosts::Variables variables = {
      {"TPU_WORKER_HOSTNAMES", fmt::to_string(fmt::join(addresses, ","))},
      {"TPU_WORKER_ID", attribute("agent-worker-number")}};
  for (const std::string& line : config::split(attribute("tpu-env"), "\n")) {  // NAME: 'VALUE'
    const config::Names parts = config::split(line, "'");
    if (line.starts_with("MEGASCALE_") && parts.size() > 1)
      variables[line.substr(0, line.find(':'))] = parts[1];
  }
  return variables;
}

}  // namespace

parallel::Hosts find_hosts(const config::Config& config) {
  if (chips_for(config).count == 0 || environment("TPU_SKIP_MDS_QUERY"))
    return parallel::Hosts::from_environment();
  return parallel::Hosts::from_environment(ask_tpu_vm);
}

std::optional<std::string> name_of_tpus_here(const config::Config& config) {
  const TpuChips chips = chips_for(config);
  if (chips.count == 0) return std::nullopt;
  const parallel::Hosts hosts = find_hosts(config);
  return fmt::format("{}-{}{}", chips.generation,
                     chips.count * chips.counted * hosts.count / hosts.slices,
                     hosts.slices > 1 ? fmt::format(":{}", hosts.slices) : "");
}

config::Hardware find_hardware(const std::string& device) {
  config::Config config;
  config.device = device == "cuda" ? "auto" : device;
  const auto hosts = find_hosts(config);
  if (const TpuChips chips = chips_for(config); chips.count > 0) {
    const int devices = hosts.count * chips.count * chips.devices_each;
    return {devices, fmt::format("the {} TPU device{} here", devices, devices == 1 ? "" : "s"),
            hosts.slices, /*is_compiled=*/true};
  }
  const int gpus = backends::count_gpus(config);
  const int devices = hosts.count * (hosts.are_single_processes ? 1 : std::max(gpus, 1));
  if (gpus > 0)
    return {devices, fmt::format("the {} GPU{} here", devices, devices == 1 ? "" : "s")};
  if (devices == 1) return {.is_compiled = backends::uses_xla(config)};
  return {devices, fmt::format("one process on each of {} hosts", devices)};
}

}  // namespace hone::plan
