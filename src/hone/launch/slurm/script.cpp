#include "hone/launch/slurm/script.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/config/load.h"
#include "hone/launch/quantities.h"
#include "hone/launch/shell.h"

namespace hone::launch {
namespace {

// sbatch splits its lines at spaces and ends them at #, except inside quotes.
std::string directive(const std::string& option) {
  const size_t equals = option.find('=');
  if (option.find_first_of(" \t#'\"\\") == std::string::npos) return "#SBATCH " + option + "\n";
  std::string value;
  for (const char c : option.substr(equals + 1)) {
    if (c == '"' || c == '\\') value += '\\';
    value += c;
  }
  return fmt::format("#SBATCH {}\"{}\"\n", option.substr(0, equals + 1), value);
}

// Slurm reads %j and the like in a log's path.
std::string literal_pattern(const fs::path& path) {
  if (path.string().find_first_of("\\\n\r") != std::string::npos) {
    throw InputError("{}: Slurm cannot log to such a path; set XDG_STATE_HOME", path.string());
  }
  return fmt::to_string(fmt::join(config::split(path.string(), "%"), "%%"));
}

std::string directives(const JobSpec& job, const Record& record) {
  constexpr int64_t kLongestWarning = 65535;
  Arguments options = {"--job-name=" + job.name,
                       fmt::format("--nodes={}", job.hosts),
                       "--ntasks-per-node=1",
                       "--output=" + literal_pattern(record.notes()),
                       "--open-mode=append",
                       "--requeue",
                       fmt::format("--signal=TERM@{}", job.grace)};
  if (job.grace > kLongestWarning || (job.time_limit > 0 && job.time_limit <= job.grace)) {
    job.refuse(job.keys.grace ? "grace" : "time_limit",
               fmt::format("the job would be stopped {} s before its time limit, so at once; "
                           "shorten the grace or lengthen the limit",
                           job.grace));
  }
  const auto add = [&](const char* key, const std::string& option) {
    const std::string name = option.substr(0, option.find('='));
    if (!name.starts_with("--") || name.find_first_of(" \t#'\"\\") != std::string::npos ||
        option.find_first_of("\n\r") != std::string::npos) {
      job.refuse(key, "must fit on one line, as in --name or --name=value");
    }
    for (const std::string& other : options) {
      if (other.substr(0, other.find('=')) != name) continue;
      job.refuse(key, fmt::format("{} is set already, by hone or by a key of the job", name));
    }
    options.push_back(option);
  };
  const config::Job& keys = job.keys;
  const config::Slurm slurm = keys.slurm.value_or(config::Slurm{});
  if (keys.cpus) add("cpus", fmt::format("--cpus-per-task={}", *keys.cpus));
  if (job.memory > 0) add("memory", fmt::format("--mem={}M", mebibytes(job.memory)));
  if (job.gpus > 0) add("gpus", fmt::format("--gres=gpu:{}", job.gpus));
  if (job.time_limit > 0) add("time_limit", fmt::format("--time={}", (job.time_limit + 59) / 60));
  if (keys.queue) add("queue", "--partition=" + *keys.queue);
  if (keys.priority) add("priority", "--qos=" + *keys.priority);
  if (slurm.account) add("slurm.account", "--account=" + *slurm.account);
  for (const std::string& option : slurm.options) add("slurm.options", option);
  std::string lines;
  for (const std::string& option : options) lines += directive(option);
  return lines;
}

// A node's name need not be one that resolves. Since 22.05, srun does not take the number of cores
// from sbatch.
constexpr const char* kRun = R"sh(
first=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(sinfo --all --noheader --nodes="$first" --format=%o | head -n 1)
export MASTER_ADDR=${{MASTER_ADDR:-${{address:-$first}}}}
export MASTER_PORT=${{MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}}
export NNODES={hosts}
export HONE_RUN_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
rm -f "$folder/first-failure"
srun --ntasks={hosts} --cpus-per-task={cpus} --kill-on-bad-exit=0 \
  --output={logs} --open-mode=append \
  bash -c {task} "$folder/first-failure" \
  {command}
status=$?
[[ -s $folder/first-failure ]] && status=$(<"$folder/first-failure")

again=
case $status in
  0) ;;
  75) again=yes ;;
{retries}
esac
if [[ $again && ! -e {cancel} && $(squeue -h -j "$SLURM_JOB_ID" -o %T) == RUNNING ]]; then
  echo "requeued after exit status $status" | tee -a "$folder/{requeues}"
  scontrol requeue "$SLURM_JOB_ID" && exit "$status"
fi
finish "$status"
)sh";

// hone's own hosts end together.
constexpr const char* kTrainingTask = R"sh(export NODE_RANK=$SLURM_PROCID; exec "$@")sh";
// A command's host that fails stops the others. Slurm's own way kills them with no time to save.
constexpr const char* kCommandTask = R"sh(export NODE_RANK=$SLURM_PROCID
trap : TERM
"$@"
status=$?
if ((status != 0 && NNODES > 1)) && (set -C; echo $status >"$0") 2>/dev/null; then
  scancel --signal=TERM "$SLURM_JOB_ID.$SLURM_STEP_ID"
fi
exit $status)sh";

std::string retry_cases(const JobSpec& job) {
  const std::string counted = fmt::format(
      R"(echo "$status" >>"$folder/{0}"; (($(wc -l <"$folder/{0}") <= {1})) && again=yes)",
      kFailuresFile, job.keys.restarts);
  if (job.keys.restart_on.empty()) return fmt::format("  2) ;;\n  *) {} ;;", counted);
  return fmt::format("  {}) {} ;;", fmt::join(job.keys.restart_on, " | "), counted);
}

}  // namespace

std::string sbatch_script(const JobSpec& job, const Record& record) {
  std::string script = "#!/bin/bash\n" + directives(job, record);
  script += fmt::format(
      "\nfolder={}\nfinish() {{\n  echo \"$1\" >\"$folder/{}\"\n  exit \"$1\"\n}}\n"
      "cd {} || finish 2\nunset MASTER_ADDR MASTER_PORT\n",
      shell_word(record.folder().string()), kOutcomeFile, shell_word(fs::current_path().string()));
  script += shell_exports(job.inheriting_env());
  if (job.training) script += shell_file(record.config_file(), config::to_yaml(*job.training));
  if (job.keys.setup) script += fmt::format("eval {} || finish $?\n", shell_word(*job.keys.setup));
  const Arguments command = job.training ? Arguments{own_program(), "train", record.config_file()}
                                         : stoppable(*job.keys.command);
  return script +
         fmt::format(
             fmt::runtime(kRun), fmt::arg("hosts", job.hosts),
             fmt::arg("cpus", job.keys.cpus ? std::to_string(*job.keys.cpus)
                                            : R"("${SLURM_CPUS_PER_TASK:-$SLURM_CPUS_ON_NODE}")"),
             fmt::arg("logs", shell_word(literal_pattern(record.logs()) + "/%t.log")),
             fmt::arg("task", shell_word(job.training ? kTrainingTask : kCommandTask)),
             fmt::arg("command", shell_line(command)), fmt::arg("retries", retry_cases(job)),
             fmt::arg("cancel", shell_word(record.cancel_request().string())),
             fmt::arg("requeues", kRequeuesFile));
}

}  // namespace hone::launch
