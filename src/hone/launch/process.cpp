#include "hone/launch/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include "hone/base/error.h"
#include "hone/base/os/calls.h"
#include "hone/base/os/process.h"
#include "hone/base/strings.h"
#include "hone/config/dotenv.h"
#include "hone/config/node.h"

namespace hone::launch {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {
    if (number < 0) throw Error("cannot open a file for a program: {}", std::strerror(errno));
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(number_); }

  int number() const { return number_; }

  std::string content() const {
    std::string bytes(lseek(number_, 0, SEEK_END), '\0');
    const ssize_t count = pread(number_, bytes.data(), bytes.size(), 0);
    require(std::cmp_equal(count, bytes.size()), "cannot read what a program printed");
    return bytes;
  }

 private:
  int number_;
};

int shell_status(int status) {
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

pid_t spawn(const Arguments& arguments, std::vector<int> streams, const Variables& variables,
            bool new_group) {
  // Without these the job would go to another cluster or project than the user meant.
  if (arguments[0] == "kubectl") config::refuse_in_dotenv({"KUBECONFIG"});
  if (arguments[0] == "gcloud") config::refuse_in_dotenv({"CLOUDSDK_"});
  if (arguments[0] == "sbatch") config::refuse_in_dotenv({"SBATCH_", "SLURM_"});
  using Group = os::Spawning::Group;
  std::fflush(stdout);
  try {
    return os::spawn(arguments, {.descriptors = std::move(streams),
                                 .variables = variables,
                                 .group = new_group ? Group::kNew : Group::kOurs,
                                 .ends_with_us = true});
  } catch (const InputError& error) {
    throw InputError("{}; install it and put it on PATH", error.what());
  }
}

}  // namespace

Arguments operator+(Arguments first, const Arguments& more) {
  first.insert(first.end(), more.begin(), more.end());
  return first;
}

std::string Finished::complaint() const {
  constexpr size_t kLongest = 1000;
  std::string text;
  for (const std::string& piece : config::split(trim(errors), "error: ")) text += piece;
  if (text.empty()) return fmt::format("exit status {}", status);
  return text.substr(text.size() - std::min(text.size(), kLongest));
}

// Files in memory never fill up as pipes do, so neither side has to wait for the other.
Finished run_program(const Arguments& arguments, std::string_view input,
                     const Variables& variables) {
  const Descriptor in(os::memory_file("input"));
  const Descriptor out(os::memory_file("output"));
  const Descriptor errors(os::memory_file("errors"));
  const ssize_t count = input.empty() ? 0 : pwrite(in.number(), input.data(), input.size(), 0);
  require(std::cmp_equal(count, input.size()), "cannot write the input of {}", arguments[0]);
  const int status = os::wait_for(
      spawn(arguments, {in.number(), out.number(), errors.number()}, variables, false));
  return {shell_status(status), out.content(), errors.content()};
}

Child::Child(const Arguments& arguments, const Options& options)
    : leads_group_(!options.log.empty()) {
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC));
  std::array<int, 2> ends{-1, -1};
  if (leads_group_) {
    ends[1] = open(options.log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    // Orphans become ours to collect; uncollected, they would keep the group alive.
    os::adopt_orphans();
  } else if (pipe2(ends.data(), O_CLOEXEC) == 0) {
    output_ = ends[0];
    fcntl(output_, F_SETFL, O_NONBLOCK);
  }
  const Descriptor out(ends[1]);
  const int errors = leads_group_ ? out.number() : STDERR_FILENO;
  id_ = spawn(arguments, {nothing.number(), out.number(), errors}, options.variables, leads_group_);
}

Child::~Child() {
  if (output_ >= 0) close(output_);
  if (is_gone()) return;
  signal(SIGKILL);
  while (waitpid(leads_group_ ? -id_ : id_, nullptr, 0) > 0) {
  }
}

std::optional<int> Child::status() {
  int status = 0;
  while (const pid_t ended = std::max(waitpid(leads_group_ ? -id_ : id_, &status, WNOHANG), 0)) {
    if (ended == id_) status_ = shell_status(status);
  }
  return status_;
}

bool Child::is_gone() { return status() && (!leads_group_ || kill(-id_, 0) != 0); }

void Child::signal(int number) const {
  if (leads_group_ || !status_) kill(leads_group_ ? -id_ : id_, number);
}

std::optional<std::vector<std::string>> Child::new_lines() {
  std::array<char, 1 << 16> bytes{};
  const ssize_t count = read(output_, bytes.data(), bytes.size());
  if (count == 0 && unfinished_line_.empty()) return std::nullopt;
  if (count == 0) unfinished_line_ += '\n';
  unfinished_line_.append(bytes.data(), std::max<ssize_t>(count, 0));
  std::vector<std::string> lines = config::split(unfinished_line_, "\n");
  unfinished_line_ = std::move(lines.back());
  lines.pop_back();
  return lines;
}

void sleep_for(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

}  // namespace hone::launch
