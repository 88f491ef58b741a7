#include "hone/cli/job_flags.h"

#include <CLI/CLI.hpp>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/cli/examples.h"
#include "hone/config/job.h"
#include "hone/config/node.h"
#include "hone/config/values.h"

namespace hone::cli {
namespace {

enum class Form {
  kText,
  kSwitch,  // Takes no value, and sets the key to `constant`.
  kList,    // May be repeated.
  kCommas,  // A list, also as a,b.
  kWords,   // A list, as "a b".
  kPairs,   // NAME=VALUE, repeated.
  kLabels,  // The same, also as a=1,b=2.
};

// A flag that sets a key of `job`. Only its first name is in the help; the others are gcluster's
// and xpk's.
struct KeyFlag {
  const char* names;
  const char* key;
  const char* help = nullptr;
  Form form = Form::kText;
  const char* constant = "true";
};

constexpr auto kPlaceFlags = std::to_array<KeyFlag>({
    {"--on", "target", "A target of ~/.config/hone/targets.yaml"},
    {"--backend", "backend", "Where the job runs"},
    {"--cluster -c", "cluster", "A GKE cluster, or a context of kubectl"},
    {"--project -p", "project", "The Google Cloud project"},
    {"--location -l --zone --region", "location", "The cluster's region, or the TPU VM's zone"},
    {"--context", "kubernetes.context", "A context of kubectl"},
    {"--namespace", "kubernetes.namespace", "A Kubernetes namespace"},
});

constexpr KeyFlag kQueueFlag = {"--queue -q --partition", "queue",
                                "A Kueue LocalQueue or a Slurm partition"};

constexpr auto kSubmitFlags = std::to_array<KeyFlag>({
    {"--name -n --workload", "name", "By default the config's"},
    {"--command -e", "command", "Bash to run on every host, in place of a config"},
    {"--image -i --docker-image --base-image -B --base-docker-image", "image",
     "The container image"},
    {"--setup", "setup", "Bash to run first, on Slurm or a TPU VM"},
    {"--machine --compute-type --tpu-type --device-type --accelerator-type", "machine",
     "Such as v6e-16, h100-80gb-8 or n2-standard-32"},
    {"--topology", "topology", "Of a TPU slice, such as 4x4"},
    {"--hosts --nodes --num-nodes", "hosts", "Hosts; a TPU slice has its own number"},
    {"--slices --num-slices", "slices", "TPU slices"},
    {"--cpus", "cpus", "Cores on each host"},
    {"--memory", "memory", "Memory on each host, such as 16Gi"},
    {"--gpus", "gpus", "GPUs on each host"},
    {"--spot", "spot", "Use machines that may be taken away", Form::kSwitch},
    kQueueFlag,
    {"--priority", "priority", "A PriorityClass or a Slurm QOS"},
    {"--restarts --max-restarts", "restarts", "Restarts after a failure"},
    {"--grace --grace-period --termination-grace-period-seconds -tgps", "grace",
     "From SIGTERM to SIGKILL, such as 2m"},
    {"--time-limit", "time_limit", "For one attempt, such as 4h"},
    {"--env", "env", "NAME=VALUE", Form::kPairs},
    {"--secret", "secrets", "NAME=SECRET/KEY: a variable that the cluster holds", Form::kPairs},
    {"--mount", "mounts", "SOURCE:FOLDER[:rw], of a gs:// bucket, claim or host path",
     Form::kCommas},
    {"--file", "files", "A small file to send along, into $JOB_FILES", Form::kList},
    {"--folder --script-dir --build-context -b", "folder",
     "A small folder in a copy of which the command runs"},
    {"--pathways --use-pathways", "pathways", "Run the command under Pathways", Form::kSwitch,
     nullptr},

    {"--runtime --version", "runtime"},
    {"--account", "slurm.account"},
    {"--storage", "kubernetes.storage", nullptr, Form::kList},
    {"--on-demand", "spot", nullptr, Form::kSwitch, "false"},
    {"--reservation --gke-nap-reservation", "reservation"},
    {"--service-account", "kubernetes.service_account"},
    {"--image-pull-secret --docker-image-pull-secret", "kubernetes.pull_secrets", nullptr,
     Form::kCommas},
    {"--node-constraint", "kubernetes.node_selector", nullptr, Form::kLabels},
    {"--scheduler --gke-scheduler", "kubernetes.scheduler"},
    {"--placement-policy", "kubernetes.placement_policy"},
    {"--gke-ttl-after-finished --ttl-seconds-after-finished", "kubernetes.keep"},
    {"--use-parallel-containers", "kubernetes.parallel_containers", nullptr, Form::kSwitch},
    {"--no-use-parallel-containers --gke-disable-parallel-containers",
     "kubernetes.parallel_containers", nullptr, Form::kSwitch, "false"},
    {"--pathways-gcs-location", "pathways.gcs_location"},
    {"--pathways-server-image --server-image", "pathways.server_image"},
    {"--pathways-proxy-server-image --proxy-server-image", "pathways.proxy_image"},
    {"--pathways-worker-image", "pathways.worker_image"},
    {"--pathways-colocated-python-sidecar-image --colocated-python-sidecar-image",
     "pathways.sidecar_image"},
    {"--pathways-server-args --custom-pathways-server-args", "pathways.server_args", nullptr,
     Form::kWords},
    {"--pathways-proxy-args --custom-pathways-proxy-server-args", "pathways.proxy_args", nullptr,
     Form::kWords},
    {"--pathways-worker-args --custom-pathways-worker-args", "pathways.worker_args", nullptr,
     Form::kWords},
    {"--pathways-head-np", "pathways.head_pool"},
    {"--pathways-headless --headless", "pathways.headless", nullptr, Form::kSwitch},
    {"--pathways-elastic-slices --elastic-slices", "pathways.elastic_slices"},
    {"--pathways-max-slice-restarts --max-slice-restarts", "pathways.slice_restarts"},
});

// Flags of gcluster and xpk for what hone does not do, and what to do instead.
constexpr auto kRefusedFlags = std::to_array<std::pair<const char*, const char*>>({
    {"--cpu-affinity", "hone does not pin cores; start the command with numactl"},
    {"--debug-dump-gcs", "mount the bucket, and set --env XLA_FLAGS=--xla_dump_to=FOLDER"},
    {"--deploy-stacktrace-sidecar --ramdisk-directory --mtc-enabled --use-vertex-tensorboard "
     "--experiment-name",
     "hone does not set this up; write the manifest with --emit-kustomize and add it there"},
});

constexpr const char* kHidden = "";

config::Names names_in(const char* text) { return config::split(text, " "); }

void add_settings(JobArguments& arguments, const KeyFlag& row, const std::string& flag,
                  const std::string& text) {
  JobSetting setting{flag, config::split(row.key, "."), {text}};
  if (row.form == Form::kCommas || row.form == Form::kLabels || row.form == Form::kWords) {
    setting.values = config::split(text, row.form == Form::kWords ? " " : ",");
    std::erase(setting.values, "");
  }
  if (row.form != Form::kPairs && row.form != Form::kLabels) {
    setting.is_list = row.form != Form::kText;
    arguments.settings.push_back(setting);
    return;
  }
  for (const std::string& pair : setting.values) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) throw InputError("{}: write NAME=VALUE, with an =", flag);
    arguments.settings.push_back({flag, setting.path, {pair.substr(equals + 1)}});
    arguments.settings.back().path.push_back(pair.substr(0, equals));
  }
}

void declare_key(CLI::App& verb, JobArguments& arguments, const KeyFlag& row) {
  bool is_listed = row.help != nullptr;
  for (const std::string& flag : names_in(row.names)) {
    CLI::Option* option = nullptr;
    if (row.form == Form::kSwitch) {
      option = verb.add_flag_callback(flag, [&arguments, &row, flag] {
        arguments.settings.push_back({flag, config::split(row.key, ".")});
        if (row.constant != nullptr) arguments.settings.back().values = {row.constant};
      });
    } else {
      // Not bound to a list, for CLI11 would then take [a,b] apart.
      option = verb.add_option(flag)->type_name("TEXT")->each(
          [&arguments, &row, flag](const std::string& text) {
            add_settings(arguments, row, flag, text);
          });
      if (row.form != Form::kText) option->take_all();
    }
    std::exchange(is_listed, false) ? option->description(row.help) : option->group(kHidden);
  }
}

CLI::App* add_verb(CLI::App& parent, JobArguments& arguments, const char* name, const char* help,
                   const char* verb) {
  CLI::App* command = parent.add_subcommand(name, help);
  command->allow_non_standard_option_names();
  command->preparse_callback([&arguments, verb](size_t /*count*/) { arguments.verb = verb; });
  for (const KeyFlag& row : kPlaceFlags) declare_key(*command, arguments, row);
  command->get_option("--backend")
      ->type_name(fmt::format("{{{}}}", fmt::join(names_of(config::Backend{}), ",")));
  command->add_flag("--json", arguments.json, "Print JSON");
  return command;
}

// The flags of other launchers that are more than another name for a key.
void declare_foreign_flags(CLI::App& submit, JobArguments& arguments) {
  const auto on_value = [&](const std::string& flag,
                            const std::function<void(const std::string&)>& action) {
    return submit.add_option(flag)->each(action)->group(kHidden);
  };
  const auto on_switch = [&](const std::string& flags, const std::function<void()>& action) {
    submit.add_flag_callback(flags, action)->group(kHidden);
  };
  auto& settings = arguments.settings;
  on_value("--dry-run-out,-o", [&arguments](const std::string& file) {
    arguments.manifest_file = file;
    arguments.dry_run = true;
  });
  submit.add_option("--output-manifest-file", arguments.manifest_file)->group(kHidden);
  submit.add_option("--env-file", arguments.env_file)->group(kHidden);
  submit.add_flag("--await-job-completion", arguments.wait)->group(kHidden);
  on_value("--gke-nap-provisioning", [&settings](const std::string& model) {
    if (model != "spot" && model != "on-demand" && model != "reservation") {
      throw InputError("--gke-nap-provisioning: use on-demand, spot or reservation");
    }
    settings.push_back({"--gke-nap-provisioning", {"spot"}, {model == "spot" ? "true" : "false"}});
  });
  on_value("--restart-on-exit-codes", [&settings](const std::string& text) {
    JobSetting codes{"--restart-on-exit-codes", {"restart_on"}, {}, true};
    for (const std::string& range : config::split(text, ",")) {
      const config::Names ends = config::split(range, "-");
      int first = 0;
      int last = 0;
      if (ends.size() > 2 || !CLI::detail::lexical_cast(ends.front(), first) ||
          !CLI::detail::lexical_cast(ends.back(), last) || first > last || last > 255) {
        throw InputError("--restart-on-exit-codes: write statuses up to 255, like 1,42,130-140");
      }
      for (int code = first; code <= last; ++code) codes.values.push_back(std::to_string(code));
    }
    settings.push_back(codes);
  });
  on_switch("--flex", [&settings] {
    settings.push_back(
        {"--flex", {"kubernetes", "node_selector", "cloud.google.com/gke-queued"}, {"true"}});
  });
  on_switch("--verbose,--enable-debug-logs", [&settings] {
    for (const char* level :
         {"TPU_STDERR_LOG_LEVEL", "TPU_MIN_LOG_LEVEL", "TF_CPP_MIN_LOG_LEVEL"}) {
      settings.push_back({"--verbose", {"env", level}, {"0"}});
    }
    settings.push_back({"--verbose", {"env", "TPU_VMODULE"}, {"real_program_continuator=1"}});
    settings.push_back({"--verbose", {"env", "NCCL_DEBUG"}, {"INFO"}});
  });
  on_switch("--no-dry-run", [&arguments] { arguments.dry_run = false; });
  for (const std::string& name :
       names_in("quiet skip-validation sandbox-kubeconfig dependency-auto-download")) {
    on_switch(fmt::format("--{0},--no-{0}", name),
              [name] { log::warn("--{} has no effect", name); });
  }
  for (const std::string& flag : names_in("--docker-name --project-number --platform -f")) {
    on_value(flag, [flag](const std::string& /*value*/) { log::warn("{} has no effect", flag); });
  }
  for (const auto& [flags, advice] : kRefusedFlags) {
    for (const std::string& flag : names_in(flags)) {
      const std::string message = flag + ": " + advice;
      // As a switch, since an option that is given no value would pass unnoticed.
      submit.add_flag(flag)->group(kHidden)->each(
          [message](const std::string& /*value*/) { throw InputError("{}", message); });
    }
  }
}

CLI::App* add_submit(CLI::App& parent, JobArguments& arguments, const char* name) {
  CLI::App* submit = add_verb(parent, arguments, name, "Start a job", "submit");
  submit->add_option("CONFIG", arguments.words, "A YAML file, and key=value pairs that beat it")
      ->default_str("");
  for (const KeyFlag& row : kSubmitFlags) declare_key(*submit, arguments, row);
  submit->add_option("--sweep", "key=a,b,c: a job for each value; repeat it for a grid")
      ->type_name("TEXT")
      ->take_all()
      ->each([&arguments](const std::string& axis) { arguments.sweeps.push_back(axis); });
  submit->add_flag("--dry-run", arguments.dry_run, "Print what would be sent, and ask nobody");
  submit->add_option("--emit-kustomize", arguments.kustomize_folder, "Write a base and an overlay")
      ->type_name("DIR");
  submit->add_flag("--wait", arguments.wait, "Return when the job ends; fail if it does");
  submit->add_option("--timeout", arguments.timeout, "Stop waiting after this long");
  declare_foreign_flags(*submit, arguments);
  set_examples(*submit,
               "hone job submit tune.yaml\n"
               "hone job submit tune.yaml --backend slurm --gpus 8 --dry-run\n"
               "hone job submit tune.yaml --sweep optimizer.learning_rate=1e-4,3e-4",
               "Every key of `job` can be set as job.KEY=VALUE; see `hone schema --markdown`.");
  // xpk's way of naming a job brings xpk's defaults.
  submit->get_option("--workload")->each([&arguments](const std::string& /*name*/) {
    arguments.borrowed_defaults = {{"", {"priority"}, {"medium"}},
                                   {"", {"restarts"}, {"0"}},
                                   {"", {"image"}, {"python:3.10"}},
                                   {"", {"kubernetes", "auto_mount"}, {"true"}},
                                   {"", {"kubernetes", "privileged"}, {"true"}}};
  });
  return submit;
}

CLI::App* add_verb_on_name(CLI::App& parent, JobArguments& arguments, const char* verb,
                           const char* help, const char* more_flags) {
  CLI::App* command = add_verb(parent, arguments, verb, help, verb);
  set_examples(*command, fmt::format("hone job {0} tune\nhone job {0} tune {1}", verb, more_flags));
  command->add_option("NAME,--workload", arguments.words, "The job")
      ->expected(1)
      ->default_str("")
      ->required();
  return command;
}

void declare_xpk_filters(CLI::App& verb, JobArguments& arguments) {
  verb.add_option("--filter-by-status", arguments.state)->group(kHidden);
  verb.add_option("--filter-by-job", arguments.name_pattern)->group(kHidden);
}

void add_verbs(CLI::App& job, JobArguments& arguments) {
  job.require_subcommand(0, 1);  // So that a misspelt verb is named.
  add_submit(job, arguments, "submit")->alias("create");
  add_submit(job, arguments, "create-pathways")->group(kHidden)->callback([&arguments] {
    arguments.settings.push_back({"create-pathways", {"pathways"}});
  });

  CLI::App* list = add_verb(job, arguments, "list", "Show a back end's jobs", "list");
  list->add_option("--status", arguments.state, "Only those in this state");
  list->add_option("--name-contains", arguments.name_part, "Only those with this in their name");
  declare_xpk_filters(*list, arguments);
  auto* awaited = list->add_option("--wait-for-job-completion", arguments.awaited)->group(kHidden);
  list->add_option("--timeout", arguments.timeout)->group(kHidden)->needs(awaited);
  set_examples(*list, "hone job list\nhone job list --backend kubernetes --status running");

  add_verb_on_name(job, arguments, "status", "Show how a job is, and why it waits", "--json");

  CLI::App* logs =
      add_verb_on_name(job, arguments, "logs", "Print a job's output", "--follow --main-only");
  logs->add_flag("-f,--follow", arguments.follow, "Go on until the job ends");
  logs->add_flag("--main-only", arguments.main_only, "Only the program on the first host");

  add_verb_on_name(job, arguments, "cancel", "Stop a job, with time to save", "--on prod");

  // Without a name, xpk's takes all jobs that pass its filters.
  CLI::App* remove = add_verb_on_name(job, arguments, "delete", "", "")->group(kHidden);
  declare_xpk_filters(*remove, arguments);
  remove->get_option("--workload")->required(false);
  remove->add_flag("--force", arguments.force);
}

void add_queues(CLI::App& job, JobArguments& arguments) {
  CLI::App* queues =
      add_verb(job, arguments, "queues", "Write Kueue's flavors and queues", "queues");
  queues->add_option("POOLS", arguments.words, "Such as v6e-16=4; by default the cluster's nodes")
      ->default_str("");
  declare_key(*queues, arguments, kQueueFlag);
  queues->add_option("--kueue-api", arguments.kueue_api, "By default the newest that is served")
      ->check(CLI::IsMember({"v1beta1", "v1beta2"}));
  queues->add_flag("--apply", arguments.apply, "Send them to the cluster too");
  set_examples(*queues,
               "hone job queues v6e-16=4 l4-1=8\n"
               "hone job queues --cluster research --apply");
}

}  // namespace

// Hundreds of flags take milliseconds to declare, which other commands need not spend.
void declare_job(CLI::App& command, JobArguments& arguments) {
  command.preparse_callback([&](size_t /*count*/) {
    add_verbs(command, arguments);
    add_queues(command, arguments);
    CLI::App* workload = command.add_subcommand("workload")->group(kHidden);  // As in xpk.
    workload->preparse_callback(
        [workload, &arguments](size_t /*count*/) { add_verbs(*workload, arguments); });
  });
}

}  // namespace hone::cli
