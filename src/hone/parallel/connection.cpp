#include "hone/parallel/connection.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <nlohmann/json.hpp>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "hone/base/crypto.h"
#include "hone/base/stopwatch.h"
#include "hone/parallel/network.h"
#include "hone/parallel/secret.h"

namespace hone::parallel {
namespace {

constexpr double kGreetingSeconds = 10;
constexpr size_t kChallengeBytes = 64;
constexpr size_t kSignatureBytes = 32;
constexpr std::string_view kGreeting = "hone 1\n";

}  // namespace

Connection::Connection(int socket) : socket_(socket) {
  const int yes = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
}

Connection::~Connection() { close(socket_); }

std::unique_ptr<Connection> Connection::open(const std::string& address, int port,
                                             const std::string& secret) {
  for (int pause = 10;; pause = std::min(2 * pause, 500)) {
    if (const int socket = connect_to(address, port); socket >= 0) {
      auto connection = std::make_unique<Connection>(socket);
      if (connection->prove(secret)) return connection;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(pause));
  }
}

// False if the other side is busy, or no hone.
bool Connection::prove(const std::string& secret) {
  try {
    if (read(kGreeting.size(), true) != kGreeting) return false;
    const std::string theirs = read(kChallengeBytes, true);
    const std::string own = new_secret();
    write(own + sign(secret, "joining " + theirs + own));
    if (are_same_signatures(read(kSignatureBytes, true), sign(secret, "serving " + theirs + own)))
      return true;
  } catch (const CutOff&) {
    return false;
  }
  throw InputError(
      "{}: the first host has another; give it the same value on every host, such as one from "
      "`openssl rand -hex 16`",
      kSecretVariable);
}

void Connection::admit(const std::string& secret) {
  const std::string own = new_secret();
  write(std::string(kGreeting) + own);
  const std::string answer = read(kChallengeBytes + kSignatureBytes, true);
  const std::string both = own + answer.substr(0, kChallengeBytes);
  const bool is_right =
      are_same_signatures(answer.substr(kChallengeBytes), sign(secret, "joining " + both));
  write(is_right ? sign(secret, "serving " + both) : std::string(kSignatureBytes, '\0'));
  if (!is_right) throw CutOff("a stranger");
}

void Connection::send(const Json& message) {
  std::string bytes(sizeof(uint64_t), '\0');
  Json::to_msgpack(message, bytes);
  const uint64_t size = bytes.size() - sizeof size;
  std::memcpy(bytes.data(), &size, sizeof size);
  write(bytes);
}

Json Connection::receive() {
  uint64_t size = 0;
  std::memcpy(&size, read(sizeof size).data(), sizeof size);
  return Json::from_msgpack(read(size));
}

void Connection::cut() const { shutdown(socket_, SHUT_RDWR); }

void Connection::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR && errno != EAGAIN)
      throw CutOff("the connection to the first host: {}", std::strerror(errno));
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::string Connection::read(size_t count, bool is_in_greeting) const {
  std::string bytes(count, '\0');
  const Stopwatch watch;
  for (size_t done = 0; done < count;) {
    if (is_in_greeting && watch.seconds() > kGreetingSeconds) throw CutOff("no greeting");
    pollfd event{socket_, POLLIN, 0};
    if (poll(&event, 1, is_in_greeting ? 500 : -1) <= 0) continue;
    const ssize_t more = recv(socket_, bytes.data() + done, count - done, 0);
    if (more == 0 || (more < 0 && errno != EINTR))
      throw CutOff("the connection to the first host has ended");
    done += std::max<ssize_t>(more, 0);
  }
  return bytes;
}

}  // namespace hone::parallel
