#include <regex.h>

#include <algorithm>
#include <map>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/stopwatch.h"
#include "hone/base/strings.h"
#include "hone/cli/commands.h"
#include "hone/config/dotenv.h"
#include "hone/config/keys.h"
#include "hone/config/text_file.h"
#include "hone/launch/kubernetes/kustomize.h"
#include "hone/launch/kubernetes/manifest_text.h"
#include "hone/launch/kubernetes/queues.h"
#include "hone/launch/quantities.h"
#include "hone/launch/records.h"
#include "hone/launch/request.h"

namespace hone::cli {
namespace {

using config::Node;
using launch::Status;

// A flag's value is text as it stands, never YAML.
void put_setting(Node& section, const JobSetting& setting, const std::string& origin) {
  Node value{.form = setting.is_list ? Node::Form::kList : Node::Form::kMap, .origin = origin};
  for (const std::string& text : setting.values) {
    value.add("", {.form = Node::Form::kScalar, .text = text, .is_string = true, .origin = origin});
  }
  if (!setting.is_list && !setting.values.empty()) value = Node(value.children[0]);
  if (const Node* old = section.find(setting.path[0]); old != nullptr && old->is_scalar()) {
    throw InputError("{} and {} both set job.{}; remove one", old->origin, origin, old->key);
  }
  launch::put(section, setting.path, std::move(value));
}

// xpk's form: NAME=VALUE as it stands, or NAME for the value that it has here.
void put_env_file(Node& section, const std::string& file) {
  int number = 0;
  for (const std::string& line : config::split(config::read_text_file(file), "\n")) {
    const std::string origin = fmt::format("{}:{}", file, ++number);
    if (trim(line).empty() || trim(line).starts_with('#')) continue;
    const std::string name = line.substr(0, line.find('='));
    const auto value =
        name == line ? config::variable_or_dotenv(name) : line.substr(name.size() + 1);
    if (!value) throw InputError("{}: the variable is not set here; write NAME=VALUE", origin);
    put_setting(section, {"", {"env", name}, {*value}}, origin);
  }
}

launch::Request request_of(const JobArguments& arguments) {
  launch::Request request{.sweeps = arguments.sweeps};
  if (!arguments.env_file.empty()) put_env_file(request.flags, arguments.env_file);
  for (const JobSetting& setting : arguments.settings) {
    put_setting(request.flags, setting, setting.flag);
  }
  for (const JobSetting& setting : arguments.borrowed_defaults) {
    put_setting(request.defaults, setting, launch::kBorrowedDefault);
  }
  return request;
}

Json json_of(const Status& status, config::Backend backend) {
  Json json = launch::json_of(status);
  json["backend"] = config::name_of(backend);
  return json;
}

// One object for a lone job, and a list for a sweep.
void print_json(const JobArguments& arguments, const Json& list) {
  fmt::print("{}\n", dump_json(arguments.sweeps.empty() ? list[0] : list, 2));
}

std::optional<double> timeout_of(const JobArguments& arguments) {
  if (arguments.timeout.empty() || arguments.timeout == "-1s") return std::nullopt;
  const auto seconds = launch::parse_duration(arguments.timeout);
  if (!seconds) throw InputError("--timeout: write a length of time, like 90s or 2h");
  return *seconds;
}

std::vector<launch::JobSpec> jobs_of(const JobArguments& arguments) {
  launch::Request request = request_of(arguments);
  request.overrides = arguments.words;
  const std::string first = arguments.words.empty() ? "=" : arguments.words[0];
  std::error_code ignored;
  if (first.find('=') == std::string::npos || fs::is_regular_file(first, ignored)) {
    request.file = first;
    request.overrides.erase(request.overrides.begin());
  }
  return launch::read_jobs(request);
}

// Each back end's rendering has one of these.
void check_replaceable(const fs::path& manifest) {
  if (!fs::exists(manifest)) return;
  const std::string old = read_file(manifest);
  for (const char* sign : {"app.kubernetes.io/managed-by: hone", "/hone/jobs/", ": hosts "}) {
    if (old.empty() || old.find(sign) != std::string::npos) return;
  }
  throw InputError("{}: exists and is no manifest that hone wrote; name another file",
                   manifest.string());
}

void print_renderings(const JobArguments& arguments, std::span<const launch::JobSpec> jobs) {
  Json list;
  std::string all;
  for (const launch::JobSpec& job : jobs) {
    const std::string text = launch::make_launcher(job)->render(job);
    if (!all.empty()) all += job.backend() == config::Backend::kKubernetes ? "---\n" : "\n";
    all += text;
    list.push_back({{"name", job.name},
                    {"backend", config::name_of(job.backend())},
                    {"hosts", job.hosts * job.slices},
                    {"text", text}});
  }
  if (!arguments.manifest_file.empty()) {
    check_replaceable(arguments.manifest_file);
    write_file_atomically(arguments.manifest_file, all);
  } else if (arguments.dry_run && arguments.json) {
    print_json(arguments, list);
  } else if (arguments.dry_run) {
    fmt::print("{}", all);
  }
}

void submit(const JobArguments& arguments) {
  const std::optional<double> timeout = timeout_of(arguments);
  const bool waits = arguments.wait || timeout;
  const std::vector<launch::JobSpec> jobs = jobs_of(arguments);
  print_renderings(arguments, jobs);
  if (!arguments.kustomize_folder.empty()) {
    for (const fs::path& overlay : launch::emit_kustomize(jobs, arguments.kustomize_folder)) {
      log::info("wrote {0}; send it with `kubectl create -k {0}`", overlay.string());
    }
    return;
  }
  if (arguments.dry_run) return;

  std::vector<std::unique_ptr<launch::Launcher>> launchers;
  for (const launch::JobSpec& job : jobs) launchers.emplace_back(make_launcher(job))->check(job);
  for (size_t i = 0; i < jobs.size(); ++i) {
    launchers[i]->submit(jobs[i]);
    log::info("submitted {0} to the {1} back end; follow it with `hone job logs {0} --follow`",
              jobs[i].name, config::name_of(jobs[i].backend()));
    if (!arguments.json) fmt::print("{}\n", jobs[i].name);
  }
  if (!waits && !arguments.json) return;

  Json list;
  std::string failures;
  const Stopwatch watch;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const std::string& name = jobs[i].name;
    const auto left = timeout ? std::optional(*timeout - watch.seconds()) : std::nullopt;
    const Status status =
        waits ? wait_for_end(*launchers[i], name, left) : launchers[i]->status(name);
    list.push_back(json_of(status, jobs[i].backend()));
    if (!waits) continue;
    if (status.state == launch::State::kSucceeded) {
      log::info("{}: succeeded", name);
    } else {
      failures +=
          fmt::format("{}: {}{}; ", name, status.has_ended() ? "" : "still ", status.summary());
    }
  }
  if (arguments.json) print_json(arguments, list);
  if (!failures.empty()) throw Error("{}see `hone job logs`", failures);
}

std::vector<Status> chosen_jobs(launch::Launcher& launcher, const JobArguments& arguments) {
  const config::Names states = names_of(launch::State{});
  const std::map<std::string, config::Names> groups = {
      {"", states},
      {"everything", states},
      {"finished", {"succeeded", "failed", "cancelled"}},
      {"successful", {"succeeded"}}};
  const std::string state = lowercase(arguments.state);
  if (!groups.contains(state) && std::ranges::count(states, state) == 0) {
    throw InputError("--status: use {}", config::either(states));
  }
  const config::Names wanted = groups.contains(state) ? groups.at(state) : config::Names{state};
  regex_t pattern;
  if (regcomp(&pattern, arguments.name_pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0)
    throw InputError("--filter-by-job: not a regular expression; write one like ^tune-[0-9]+");
  const std::unique_ptr<regex_t, void (*)(regex_t*)> owner(&pattern, regfree);
  std::vector<Status> jobs = launcher.list();
  std::erase_if(jobs, [&](const Status& job) {
    return job.name.find(arguments.name_part) == std::string::npos ||
           regexec(&pattern, job.name.c_str(), 0, nullptr, 0) != 0 ||
           std::ranges::count(wanted, config::name_of(job.state)) == 0;
  });
  return jobs;
}

void cancel_chosen(const JobArguments& arguments) {
  const auto launcher = make_launcher(read_place(request_of(arguments)));
  const std::vector<Status> jobs = chosen_jobs(*launcher, arguments);
  if (jobs.empty()) log::info("no job passes the filters");
  if (!jobs.empty() && !arguments.force) {
    throw InputError(
        "this would delete {} job{}, such as {}, whoever's they are; add --force, or name one",
        jobs.size(), jobs.size() == 1 ? "" : "s", jobs[0].name);
  }
  for (const Status& job : jobs)
    fmt::print("{}: {}\n", job.name, launcher->cancel(job.name).summary());
}

void list_jobs(const JobArguments& arguments) {
  const launch::Place place = read_place(request_of(arguments));
  const auto launcher = make_launcher(place);
  if (const std::string& name = arguments.awaited; !name.empty()) {
    if (const auto problem = launch::name_problem(name)) throw InputError("{}", *problem);
    const Status end = wait_for_end(*launcher, name, timeout_of(arguments));
    if (end.state != launch::State::kSucceeded)
      throw Error("{}: {}{}", name, end.has_ended() ? "" : "still ", end.summary());
  }
  const std::vector<Status> jobs = chosen_jobs(*launcher, arguments);
  if (arguments.json) {
    Json list = Json::array();
    for (const Status& job : jobs) list.push_back(json_of(job, place.backend()));
    fmt::print("{}\n", dump_json(list, 2));
    return;
  }
  if (jobs.empty()) {
    log::info("no jobs on the {} back end; name another with --on or --backend",
              config::name_of(place.backend()));
    return;
  }
  size_t width = 4;
  for (const Status& job : jobs) width = std::max(width, job.name.size());
  constexpr const char* kRow = "{:<{}}  {:<9}  {:>5}  {:>8}  {:<20}  {}";
  fmt::print("{}\n",
             fmt::format(kRow, "NAME", width, "STATE", "HOSTS", "RESTARTS", "SUBMITTED", "REASON"));
  for (const Status& job : jobs) {
    fmt::print("{}\n",
               trim(fmt::format(kRow, job.name, width, config::name_of(job.state), job.hosts,
                                job.restarts, job.submitted, config::split(job.reason, "\n")[0])));
  }
}

// With no flag to say where, a name means the job that was last submitted under it.
launch::Place place_of(const JobArguments& arguments, const std::string& name) {
  if (const auto problem = launch::name_problem(name)) throw InputError("{}", *problem);
  const auto recalled = arguments.settings.empty() ? launch::recall_place(name) : std::nullopt;
  return recalled ? launch::Place(*recalled) : read_place(request_of(arguments));
}

void act_on_job(const JobArguments& arguments) {
  if (!arguments.state.empty() || !arguments.name_pattern.empty())
    throw InputError(
        "--filter-by-job and --filter-by-status choose among all jobs; give them or a name");
  const std::string& name = arguments.words.at(0);
  const launch::Place place = place_of(arguments, name);
  const auto launcher = make_launcher(place);
  if (arguments.verb == "logs") {
    launcher->print_logs(name, {arguments.follow, arguments.main_only, arguments.json});
    return;
  }
  const bool cancels = arguments.verb != "status";
  const Status status = cancels ? launcher->cancel(name) : launcher->status(name);
  if (arguments.json) {
    fmt::print("{}\n", dump_json(json_of(status, place.backend()), 2));
    return;
  }
  fmt::print("{}: {}\n", name, status.summary());
  if (cancels) return;
  fmt::print("  back end:  {}\n  hosts:     {}\n  restarts:  {}\n  submitted: {}\n",
             config::name_of(place.backend()), status.hosts, status.restarts, status.submitted);
}

void print_queues(const JobArguments& arguments) {
  launch::Request request = request_of(arguments);
  put_setting(request.defaults, {"", {"backend"}, {"kubernetes"}}, "");
  const launch::Place place = read_place(request);
  if (place.backend() != config::Backend::kKubernetes) {
    place.refuse("backend", "only Kubernetes has Kueue; name a cluster");
  }
  const std::vector<Json> manifests =
      make_queues(place, {arguments.words, arguments.kueue_api, arguments.apply});
  const Json list = {{"apiVersion", "v1"}, {"kind", "List"}, {"items", manifests}};
  fmt::print("{}", arguments.json ? dump_json(list, 2) + "\n" : launch::manifests_text(manifests));
}

}  // namespace

void hone_job(const JobArguments& arguments) {
  if (arguments.verb.empty()) throw InputError("a verb is missing; see `hone job --help`");
  if (arguments.verb == "submit") {
    submit(arguments);
  } else if (arguments.verb == "list") {
    list_jobs(arguments);
  } else if (arguments.verb == "queues") {
    print_queues(arguments);
  } else if (arguments.words.empty()) {
    cancel_chosen(arguments);
  } else {
    act_on_job(arguments);
  }
}

}  // namespace hone::cli
