#include "hone/train/trainer.h"

#include "hone/base/os/machine.h"
#include "hone/config/load.h"
#include "hone/formats/checkpoint.h"
#include "hone/parallel/supervisor.h"
#include "hone/plan/hosts.h"
#include "hone/train/session.h"

namespace hone::train {
namespace {

// The config, but for what may be a host's own.
Json terms_of(const config::Config& config) {
  Json terms = config::to_json(config);
  for (const char* key : {"output_dir", "loggers", "job"}) terms.erase(key);
  terms["train"].erase("threads");
  terms["checkpoint format"] = formats::kCheckpointVersion;
  return terms;
}

// A slip of the finger must not start thousands.
void check_crowding(const parallel::Job& job) {
  const int most = std::max(16, 4 * usable_cores());
  if (job.processes_per_host() <= most) return;
  throw InputError(
      "mesh: {} would start {} processes on {} cores; use at most {} on this machine, or more "
      "hosts",
      job.shape.text(), job.processes_per_host(), usable_cores(), most);
}

parallel::Job processes_for(const config::Config& config) {
  const parallel::Hosts hosts = plan::find_hosts(config);
  if (backends::uses_xla(config)) return {.hosts = hosts, .controllers = hosts.count};
  const int gpus = backends::count_gpus(config);
  return {hosts, parallel::resolve(config.mesh, hosts, std::max(gpus, 1))};
}

}  // namespace

Trainer::Trainer(config::Config config, TaskFactory make_task)
    : config_(std::move(config)),
      make_task_(std::move(make_task)),
      callbacks_(make_callbacks(config_)) {}

void Trainer::add_callback(std::string name, std::unique_ptr<Callback> callback) {
  require(std::ranges::find(callbacks_, name, &NamedCallback::name) == callbacks_.end(),
          "there is a callback named {} already", name);
  callbacks_.push_back({std::move(name), std::move(callback)});
}

int Trainer::processes() const { return processes_for(config_).processes(); }

void Trainer::fit() {
  parallel::Job job = processes_for(config_);
  job.timeout_seconds = config_.mesh.timeout_seconds;
  job.terms = terms_of(config_);
  job.device_collectives = backends::device_collectives;
  job.work = [&](const parallel::Mesh& mesh) {
    Session(config_, callbacks_, mesh).run(make_task_);
  };
  check_crowding(job);
  job.processes() == 1 ? job.work(parallel::Mesh::alone()) : parallel::supervise(job);
}

}  // namespace hone::train
