#include "hone/launch/tpu_vm/scripts.h"

#include <fmt/format.h>

#include "hone/launch/shell.h"
#include "hone/launch/shipping.h"

namespace hone::launch {
namespace {

constexpr const char* kWorkerScript =
    R"sh(# A stage runs apart from the connection, so that losing one does not end it. gcloud then runs
# this again, and it joins the stage instead of starting a second.
folder=$(cd "$(dirname "$0")" && pwd)
stage=$folder/$2
if [[ $1 == stop ]]; then
  [[ -e $stage/status ]] && exit
  group=$(cat "$stage/group") || exit 0
  kill -TERM -- "-$group"
  for ((tenths = $3 * 10; tenths > 0; tenths--)); do
    [[ -e $stage/status ]] && exit
    sleep 0.1
  done
  kill -KILL -- "-$group"
  exit 0
fi
if mkdir "$stage" 2>/dev/null; then
  : >"$stage/log"
  setsid bash -c 'trap : TERM; bash "$1"; echo $? >"$2"' stage "$folder/$3" "$stage/status" \
    </dev/null >>"$stage/log" 2>&1 &
  echo $! >"$stage/group"
fi
echo "${HOSTNAME##*-w-}:joined:"
tail -n +1 -f -s 0.2 --pid="$(cat "$stage/group")" "$stage/log" |
  grep --text --line-buffered -Hn --label="${HOSTNAME##*-w-}" ''
status=$(cat "$stage/status" 2>/dev/null || echo 137)
echo "${HOSTNAME##*-w-}:ended:$status" # gcloud exits with 1 for its own failures too.
exit $((status == 255 ? 254 : status)) # To ssh, 255 is a lost connection.
)sh";

// Each worker reads the secrets itself, from Secret Manager.
std::string worker_preamble(const JobSpec& job) {
  std::string lines = fmt::format("export JOB_FILES=$HOME/{}/files\n", kWorkerFolder);
  if (job.training)
    lines += fmt::format("export {}=$(<\"$HOME/{}/{}\")\n", kRunSecret, kWorkerFolder, kSecretFile);
  lines += shell_exports(job.keys.env);
  for (const auto& [variable, reference] : job.keys.secrets) {
    const config::Names parts = config::split(reference, "/");
    if (parts.size() > 2 || parts[0].empty() || parts.back().empty() ||
        parts.back().starts_with('-')) {
      job.refuse("secrets." + variable, "name a secret of Secret Manager, as NAME or NAME/VERSION");
    }
    const Arguments access = {"gcloud",
                              "secrets",
                              "versions",
                              "access",
                              parts.size() == 2 ? parts[1] : "latest",
                              "--secret=" + parts[0]};
    lines += fmt::format("{0}=$({1}) || exit 2\nexport {0}\n", variable, shell_line(access));
  }
  return lines;
}

// Outside a container, the job's files are in the worker's home.
std::string shipped_folder(const JobSpec& job) {
  return job.keys.image ? kShippedFolder : kWorkerFolder;
}

Arguments program_of(const JobSpec& job) {
  if (!job.training) return stoppable(*job.keys.command);
  return {"hone", "train", fmt::format("{}/{}", shipped_folder(job), kShippedConfig)};
}

// Lets Docker pull from Google's registries as the VM's service account.
std::string docker_login(const JobSpec& job) {
  const std::string image = job.keys.image.value_or("");
  const std::string host = image.substr(0, image.find('/'));
  if (host != "gcr.io" && !host.ends_with(".gcr.io") && !host.ends_with("-docker.pkg.dev"))
    return "";
  return fmt::format("sudo {} >/dev/null 2>&1\n",
                     shell_line({"gcloud", "auth", "configure-docker", host, "--quiet"}));
}

// -e NAME takes the value from the environment, so that none is on a command line.
std::string docker_run(const JobSpec& job) {
  Arguments passed;
  std::string kept = "JOB_FILES";
  const Variables own = job.training ? Variables{{kRunSecret, ""}} : Variables();
  for (const Variables& variables : {own, job.keys.env, job.keys.secrets}) {
    for (const auto& [name, value] : variables) {
      passed = passed + Arguments{"-e", name};
      kept += "," + name;
    }
  }
  const std::string mount =
      job.training ? fmt::format(R"("$HOME/{}:{}:ro" -v )", kWorkerFolder, kShippedFolder) : "";
  return fmt::format(
      R"(sudo --preserve-env={} docker run --rm --privileged --network=host --ulimit=memlock=-1 -v {}"$JOB_FILES:$JOB_FILES" -e JOB_FILES {})",
      kept, mount, shell_line(passed + Arguments{*job.keys.image} + program_of(job)));
}

}  // namespace

config::Named<std::string> worker_files(const JobSpec& job) {
  if (job.training && !job.keys.image && !job.keys.setup) {
    job.refuse("image",
               "missing; name an image that has hone with --image, or install hone with --setup");
  }
  config::Named<std::string> files = files_to_ship(job, shipped_folder(job));
  const std::string preamble = worker_preamble(job);
  if (job.keys.setup) {
    files.emplace_back(
        "setup.sh",
        fmt::format("{}exec {}\n", preamble, shell_line(stoppable("set -e\n" + *job.keys.setup))));
  }
  const std::string run = job.keys.image ? docker_run(job) : shell_line(program_of(job));
  files.emplace_back("run.sh", fmt::format("{}{}exec {}\n", preamble, docker_login(job), run));
  files.emplace_back("worker.sh", kWorkerScript);
  return files;
}

}  // namespace hone::launch
