#include "hone/backends/devices.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cuda/self_check.h"
#include "hone/backends/runtime.h"
#include "hone/base/error.h"
#include "hone/base/json.h"
#include "hone/base/os/calls.h"
#include "hone/base/os/machine.h"
#include "hone/base/os/tpu_chips.h"
#include "hone/base/strings.h"
#include "hone/cli/commands.h"

namespace hone::cli {
namespace {

Json describe_cpu() {
  Json sets = Json::array();
  for (const kernels::cpu::Simd* set : kernels::cpu::available_simd()) sets.push_back(set->name);
  return {{"name", os::cpu_name()},
          {"cores", usable_cores()},
          {"instruction_sets", sets},
          {"in_use", kernels::cpu::simd().name},
          {"bf16", kernels::cpu::simd().native_bf16},
          {"memory", usable_memory()}};
}

Json describe_gpus() {
  Json gpus = Json::array();
  for (const backends::cuda::Card& card : backends::usable_gpus({}))
    gpus.push_back({{"name", card.name}, {"memory", card.memory}, {"bf16", card.has_bf16}});
  return gpus;
}

// libtpu is not loaded, since it would wait for a slice's other hosts.
Json describe_tpus() {
  const TpuChips chips = find_tpu_chips();
  if (chips.count == 0) return {};
  return {{"generation", chips.generation},
          {"chips", chips.count},
          {"devices", chips.count * chips.devices_each}};
}

Json describe_plugin() {
  const auto plugin = environment("HONE_PJRT_PLUGIN");
  if (!plugin) return {};
  config::Config config;
  config.device = "xla";
  const int64_t count = backends::open(config, 0).devices();
  const backends::xla::Devices devices = backends::xla_devices();
  return {{"plugin", *plugin},
          {"platform", devices.platform},
          {"kind", devices.kind},
          {"devices", count}};
}

void print_devices(const Json& all) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  const auto bf16 = [](const Json& device) { return device["bf16"] ? "with" : "without"; };
  const Json& cpu = all["cpu"];
  fmt::print("cpu     {}, {} cores, {} bf16\n", text(cpu["name"]), cpu["cores"].get<int>(),
             bf16(cpu));
  fmt::print("kernels {} (of {})\n", text(cpu["in_use"]),
             fmt::join(cpu["instruction_sets"].get<std::vector<std::string>>(), ", "));
  fmt::print("memory  {}\n", format_bytes(cpu["memory"]));
  for (int index = 0; const Json& gpu : all["gpus"]) {
    fmt::print("gpu {:<3} {}, {}, {} bf16\n", index++, text(gpu["name"]),
               format_bytes(gpu["memory"]), bf16(gpu));
  }
  if (all["gpus"].empty()) {
    fmt::print("gpu     {}\n", all["built_with_cuda"] ? "none is visible"
                                                      : fmt::format("none in this build; {}",
                                                                    backends::cuda::kHowToGetCuda));
  }
  if (const Json& tpus = all["tpus"]; !tpus.is_null()) {
    fmt::print("tpu     {} chips of {} on this host, which are {} devices\n",
               tpus["chips"].get<int>(), text(tpus["generation"]), tpus["devices"].get<int>());
  }
  if (const Json& xla = all["xla"]; !xla.is_null()) {
    fmt::print("xla     {} of {}, by {}\n",
               xla["platform"] == "cpu" ? "as many devices as the mesh has"
                                        : fmt::format("{} devices", xla["devices"].get<int>()),
               text(xla["kind"]), text(xla["plugin"]));
  }
  for (const Json& check : all.value("checks", Json::array())) {
    fmt::print("check   {}: {}\n", text(check["kernel"]),
               check["fault"].is_null() ? "ok" : text(check["fault"]));
  }
}

}  // namespace

void hone_devices(const DevicesArguments& arguments) {
  Json all = {{"cpu", describe_cpu()},
              {"built_with_cuda", backends::cuda::driver() != nullptr},
              {"gpus", describe_gpus()},
              {"tpus", describe_tpus()},
              {"xla", describe_plugin()}};
  int faults = 0;
  if (arguments.check) {
    if (all["gpus"].empty())
      throw InputError("--check: there is no GPU to check; see `hone devices`");
    backends::start_runtime(1);
    backends::cuda::Driver& driver = *backends::cuda::driver();
    backends::cuda::Cuda gpu(driver.select(0), driver.cards()[0]);
    for (const auto& [kernel, fault] : backends::cuda::self_check(gpu)) {
      all["checks"].push_back(
          {{"kernel", kernel}, {"fault", fault.empty() ? Json() : Json(fault)}});
      faults += fault.empty() ? 0 : 1;
    }
  }
  arguments.json ? fmt::print("{}\n", dump_json(all, 2)) : print_devices(all);
  if (faults > 0)
    throw Error("{} of the GPU's kernels failed; runs will use their references", faults);
}

}  // namespace hone::cli
