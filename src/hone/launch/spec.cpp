#include "hone/launch/spec.h"

#include <algorithm>
#include <cctype>
#include <set>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/os/calls.h"
#include "hone/config/convert.h"
#include "hone/config/dotenv.h"
#include "hone/config/secrets.h"
#include "hone/config/variables.h"
#include "hone/config/xla_rules.h"
#include "hone/config/yaml.h"
#include "hone/launch/quantities.h"
#include "hone/launch/request.h"
#include "hone/launch/secrets.h"

namespace hone::launch {
namespace {

using config::Backend;

// The keys that not every back end can honour.
const config::Named<std::vector<Backend>>& users_of_keys() {
  using enum Backend;
  static const config::Named<std::vector<Backend>> users = {
      {"image", {kKubernetes, kTpuVm}},
      {"setup", {kSlurm, kTpuVm}},
      {"machine", {kKubernetes, kTpuVm}},
      {"topology", {kKubernetes, kTpuVm}},
      {"slices", {kKubernetes}},
      {"cpus", {kLocal, kKubernetes, kSlurm}},
      {"memory", {kLocal, kKubernetes, kSlurm}},
      {"gpus", {kKubernetes, kSlurm}},
      {"spot", {kKubernetes, kTpuVm}},
      {"reservation", {kKubernetes}},
      {"queue", {kKubernetes, kSlurm}},
      {"priority", {kKubernetes, kSlurm}},
      {"secrets", {kKubernetes, kTpuVm}},
      {"mounts", {kKubernetes}},
      {"files", {kKubernetes, kTpuVm}},
      {"folder", {kKubernetes}},
      {"cluster", {kKubernetes}},
      {"project", {kKubernetes, kTpuVm}},
      {"location", {kKubernetes, kTpuVm}},
      {"runtime", {kTpuVm}},
      {"kubernetes", {kKubernetes}},
      {"pathways", {kKubernetes}},
      {"slurm", {kSlurm}},
      {"tpu_vm", {kTpuVm}}};
  return users;
}

Backend implied_backend(const config::Job& keys) {
  if (keys.slurm) return Backend::kSlurm;
  if (keys.tpu_vm) return Backend::kTpuVm;
  const bool is_cluster =
      keys.image || keys.machine || keys.cluster || keys.kubernetes || keys.pathways;
  return is_cluster ? Backend::kKubernetes : Backend::kLocal;
}

void check_variables(const Place& place, const std::string& key, const Variables& variables) {
  for (const auto& [name, value] : variables) {
    const auto is_word = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
    if (name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) ||
        !std::ranges::all_of(name, is_word)) {
      place.refuse(key,
                   fmt::format("`{:.40}` is no variable's name; use letters, digits and _", name));
    }
  }
}

void check_image(const JobSpec& job) {
  const std::string& image = *job.keys.image;
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) || std::string_view("._-/:@").find(c) != std::string_view::npos;
  };
  if (image.empty() || image[0] == '-' || !std::ranges::all_of(image, is_plain)) {
    job.refuse("image", "not an image's name; write it in ASCII, like REGISTRY/PATH:TAG");
  }
}

// xpk and gcluster build the current folder into a base image. hone sends it along.
void settle_folder(JobSpec& job) {
  const std::string origin = job.keys.image ? job.source.find("image")->origin : "";
  if (job.training && origin == kBorrowedDefault) job.keys.image.reset();
  const bool is_base =
      origin == kBorrowedDefault || origin.starts_with("--base-") || origin == "-B";
  if (is_base && job.keys.command && !job.keys.folder && job.backend() == Backend::kKubernetes)
    job.keys.folder = ".";
  if (job.keys.folder && !job.keys.command)
    job.refuse("folder", "only a command runs in it; list a config's files under job.files");
}

void check_program(const JobSpec& job) {
  const bool is_headless = job.keys.pathways && job.keys.pathways->headless;
  if (job.training && job.keys.pathways) {
    job.refuse(
        "pathways",
        fmt::format("it runs only JAX programs, and hone joins slices without it; remove it, "
                    "as in `hone job submit CONFIG --machine {} --slices {}`",
                    job.machine.is_tpu() ? job.machine.name : "v6e-16", job.keys.slices));
  }
  if (is_headless && job.keys.command) {
    job.refuse("command", "headless Pathways runs no command; remove one of the two");
  }
  if (!is_headless && !job.training && job.keys.command.value_or("").empty()) {
    job.refuse("command", "nothing to run; give a training config, or --command");
  }
}

// What the trainer would refuse only once the TPUs are paid for.
void settle_for_tpus(JobSpec& job) {
  std::string& device = job.training->device;
  if (device != "auto" && device != "tpu") {
    job.refuse("machine", fmt::format("{} is a TPU, but `device` is {}; set it to tpu or auto",
                                      job.machine.name, device));
  }
  device = "tpu";
  if (job.training->optimizer.state_bits == 8)
    job.refuse("machine", "a TPU keeps AdamW's state in 32 bits; remove optimizer.state_bits");
  const int64_t each = job.hosts * job.machine.devices * devices_per_chip(job.machine.generation);
  const config::Mesh mesh = job.training->mesh.filling(each * job.slices, job.slices);
  if (const auto idle = config::find_key_idle_under_xla(*job.training))
    throw InputError("{}", *idle);
  if (const auto note = config::note_on_idle_lanes(*job.training, mesh.portions()))
    log::warn("{}", *note);
  if (job.keys.kubernetes && job.keys.kubernetes->parallel_containers) {
    job.refuse("kubernetes.parallel_containers",
               "hone's trainer takes all of a host's chips in one process; remove it");
  }
}

void check_mesh(const JobSpec& job) {
  if (job.training->device == "tpu" && job.backend() == Backend::kKubernetes)
    job.refuse("machine",
               "`device` is tpu, but the job asks for none; name a slice, such as v6e-16");
  if (job.training->device == "tpu" || job.training->device == "xla") return;
  if (job.gpus > 0 && job.training->device != "cpu" &&
      job.training->train.precision == config::Precision::kInt8)
    job.refuse("gpus", "hone's CUDA kernels have no int8; set train.precision to bf16");
  const config::Mesh& mesh = job.training->mesh;
  if (mesh.has_open_axis()) return;
  if (const int64_t processes = mesh.size(); processes % job.hosts != 0) {
    job.refuse("hosts", fmt::format("{} hosts cannot share a mesh of {}; set mesh.dp=-1, or make "
                                    "the mesh's product a multiple of {}",
                                    job.hosts, processes, job.hosts));
  }
}

void size_hosts(JobSpec& job) {
  const config::Job& keys = job.keys;
  if (keys.topology && !keys.machine) job.refuse("topology", "name the TPU too, with --machine");
  try {
    if (keys.machine) {
      const auto find =
          job.source.find("machine")->origin == "--compute-type" ? find_compute_type : find_machine;
      job.machine = find(*keys.machine, keys.topology.value_or(""));
    }
  } catch (const InputError& error) {
    job.refuse("machine", error.what());
  }
  // As a TPU VM, eight chips of a flat generation are one large host.
  if (job.backend() == Backend::kTpuVm && job.machine.topology == "2x4") job.machine.hosts = 1;
  const Machine& machine = job.machine;
  job.hosts = keys.hosts.value_or(machine.hosts);
  // gcluster and xpk default to one node, and work out a slice's hosts whatever it says.
  if (machine.is_tpu() && job.hosts != 1 && job.hosts != machine.hosts) {
    job.refuse("hosts", fmt::format("a {} slice has {}; remove the key, and set `slices` for more",
                                    machine.name, machine.hosts));
  }
  job.hosts = machine.is_tpu() ? machine.hosts : job.hosts * keys.slices;
  job.slices = machine.is_tpu() ? keys.slices : 1;
  const int64_t gpus = machine.kind == Machine::Kind::kGpu ? machine.devices : 0;
  job.gpus = keys.gpus.value_or(gpus);
  if (job.gpus > gpus && !machine.type.empty()) {
    job.refuse("gpus", fmt::format("a {} has {}; ask for no more", machine.type, gpus));
  }
}

}  // namespace

Place::Place(config::Node section) : source(std::move(section)) {
  check_texts(source, "job");
  config::read_into(config::slot_of(keys), source, "job");
  const Backend chosen = keys.backend.value_or(implied_backend(keys));
  const config::Written written(source, "job");
  config::Job fresh;
  const config::Node defaults = config::dump(config::slot_of(fresh));
  const config::Node values = config::dump(config::slot_of(keys));
  for (const auto& entry : users_of_keys()) {
    const std::string& key = entry.first;
    const std::vector<Backend>& users = entry.second;
    if (std::ranges::count(users, chosen) > 0) continue;
    if (config::flow_yaml(*values.find(key)) == config::flow_yaml(*defaults.find(key))) continue;
    // A file that is written for a cluster still runs with --backend local.
    if (written.strength(key) >= written.strength("backend")) {
      config::Names names;
      for (const Backend user : users) names.push_back(config::name_of(user));
      refuse(key, fmt::format("the {} back end has no use for it; remove it, or set the backend "
                              "to {}",
                              config::name_of(chosen), config::either(names)));
    }
    static std::set<std::string> warned;  // Once for a whole sweep.
    if (warned.insert(key).second) {
      log::warn("job.{} has no effect on the {} back end", key, config::name_of(chosen));
    }
    std::erase_if(source.children, [&](const config::Node& child) { return child.key == key; });
  }
  keys = {};
  config::read_into(config::slot_of(keys), source, "job");
  keys.backend = chosen;
}

void Place::refuse(std::string_view key, std::string_view problem) const {
  config::Written(source, "job").refuse(key, problem);
}

JobSpec::JobSpec(Place place, std::string job_name, std::optional<config::Config> config)
    : Place(std::move(place)), name(std::move(job_name)), training(std::move(config)) {
  size_hosts(*this);
  check_program(*this);
  settle_folder(*this);
  if (name.empty()) refuse("name", "missing; name the job with --name");
  if (const auto problem = name_problem(name)) refuse("name", *problem);
  if (training) machine.is_tpu() ? settle_for_tpus(*this) : check_mesh(*this);
  if (keys.image) check_image(*this);
  check_variables(*this, "env", keys.env);
  check_variables(*this, "secrets", keys.secrets);
  if (keys.memory) {
    memory = parse_bytes(*keys.memory).value_or(0);
    if (memory == 0) refuse("memory", "not an amount; write it with a unit, like 16Gi or 500M");
  }
  grace = seconds_in("grace", keys.grace.value_or(training ? "2m" : "30s"));
  if (keys.time_limit) {
    time_limit = seconds_in("time_limit", *keys.time_limit);
    if (time_limit == 0) refuse("time_limit", "nothing can run in no time; remove the key");
  }
}

int64_t JobSpec::seconds_in(std::string_view key, const std::string& text) const {
  const auto seconds = parse_duration(text);
  if (!seconds) refuse(key, "not a length of time; write it like 90s, 10m, 1h30m or 7d");
  return *seconds;
}

bool JobSpec::may_retry(int status) const {
  if (keys.restart_on.empty()) return status != kBadInputStatus;
  return std::ranges::count(keys.restart_on, status) > 0;
}

Variables JobSpec::inheriting_env() const {
  Variables variables;
  if (training) {
    // They are in the resolved config already, where they must not beat the command line again.
    const Variables secrets = config::variables_with_secrets(*training);
    config::Config any;
    const auto every_key = config::all_keys(*config::slot_of(any).type);
    for (const config::Setting& setting : config::settings_from_environment(every_key)) {
      if (std::ranges::count(secrets, setting.origin, &Variables::value_type::first) == 0)
        variables.emplace_back(setting.origin, "");
    }
  }
  variables.insert(variables.end(), keys.env.begin(), keys.env.end());
  return variables;
}

Variables JobSpec::private_env() const {
  Variables variables = training ? config::variables_with_secrets(*training) : Variables{};
  if (keys.command || keys.setup) {
    const std::string code = keys.setup.value_or("") + "\n" + keys.command.value_or("");
    std::ranges::copy(config::dotenv_variables_named_in(code, "the job's command"),
                      std::back_inserter(variables));
  }
  return variables;
}

std::optional<std::string> name_problem(const std::string& name) {
  constexpr size_t kLongest = 63;
  constexpr std::string_view kAllowed = "abcdefghijklmnopqrstuvwxyz0123456789-";
  if (name.empty() || name.find_first_not_of(kAllowed) != std::string::npos || name[0] < 'a' ||
      name.back() == '-') {
    return fmt::format(
        "`{:.70}` is not a DNS label; use lower-case letters, digits and hyphens, with a letter "
        "first and no hyphen last",
        name);
  }
  if (name.size() <= kLongest) return std::nullopt;
  return fmt::format("too long at {} characters; use at most {}", name.size(), kLongest);
}

std::string own_program() { return os::own_program(); }

}  // namespace hone::launch
