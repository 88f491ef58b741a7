#include "hone/base/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <utility>

#include "hone/base/os/process.h"
#include "hone/base/signals.h"
#include "hone/base/stopwatch.h"

namespace hone {

Worker::Worker(const std::vector<std::string>& arguments,
               const std::vector<std::pair<std::string, std::string>>& variables) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw Error("cannot start {}: {}", arguments.at(0), std::strerror(errno));
  }
  const int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
  // In a group of its own, Ctrl-C does not reach it, and its children can be killed with it.
  os::Spawning how{.descriptors = {nothing, STDERR_FILENO, STDERR_FILENO, ends[1]},
                   .group = os::Spawning::Group::kNewSession};
  std::ranges::copy_if(variables, std::back_inserter(how.variables), [](const auto& variable) {
    return std::getenv(variable.first.c_str()) == nullptr;
  });
  try {
    child_ = os::spawn(arguments, how);
  } catch (const Error&) {
    for (const int descriptor : {nothing, ends[0], ends[1]}) close(descriptor);
    throw;
  }
  for (const int descriptor : {nothing, ends[1]}) close(descriptor);
  socket_ = ends[0];
}

Worker::~Worker() {
  if (child_ > 0) end();
  close(socket_);
}

std::string Worker::end() {
  kill(-child_, SIGKILL);
  const int status = os::wait_for(std::exchange(child_, -1));
  return WIFEXITED(status) ? fmt::format("exit status {}", WEXITSTATUS(status))
                           : strsignal(WTERMSIG(status));
}

std::string Worker::ask(std::string line, double seconds, bool ends_at_signal) {
  constexpr size_t kLongestAnswer = size_t{64} << 20;
  require(child_ > 0, "the worker has ended");
  line += '\n';
  std::string_view unsent = line;
  std::string answer;
  for (const Stopwatch watch; !answer.ends_with('\n');) {
    if (answer.size() > kLongestAnswer) {
      end();
      throw Lost("an answer is longer than {} MiB", kLongestAnswer >> 20);
    }
    if (watch.seconds() > seconds || (ends_at_signal && StopSignals::received())) {
      end();
      throw Lost("no answer within {:g} s", seconds);
    }
    pollfd event{socket_, static_cast<short>(unsent.empty() ? POLLIN : POLLOUT), 0};
    if (poll(&event, 1, 100) <= 0) continue;
    std::array<char, 16384> piece{};
    const ssize_t moved =
        unsent.empty() ? recv(socket_, piece.data(), piece.size(), MSG_DONTWAIT)
                       : send(socket_, unsent.data(), unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (moved < 0 && (errno == EINTR || errno == EAGAIN)) continue;
    if (moved <= 0) throw Lost("its process ended ({})", end());
    if (unsent.empty()) {
      answer.append(piece.data(), moved);
    } else {
      unsent.remove_prefix(moved);
    }
  }
  return answer;
}

}  // namespace hone
