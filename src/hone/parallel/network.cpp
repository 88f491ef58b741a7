#include "hone/parallel/network.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <memory>

#include "hone/base/error.h"
#include "hone/base/os/calls.h"

namespace hone::parallel {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

Addresses addresses_of(const std::string& name, int port, int kind) {
  const addrinfo hints{.ai_socktype = kind};
  addrinfo* found = nullptr;
  const int error = getaddrinfo(name.c_str(), std::to_string(port).c_str(), &hints, &found);
  return {error == 0 ? found : nullptr, freeaddrinfo};
}

// Its address and its port.
std::pair<std::string, int> own_end(int socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getsockname(socket, address, &size) != 0 ||
      getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    throw Error("cannot read a socket's address: {}", std::strerror(errno));
  }
  return {host.data(), std::stoi(port.data())};
}

int listen_on(const char* name, int port) {
  const Addresses place = addresses_of(name, port, SOCK_STREAM);
  const int descriptor = place ? socket(place->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0) : -1;
  if (descriptor < 0) return -1;
  const int yes = 1;
  const int no = 0;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  if (place->ai_family == AF_INET6)
    setsockopt(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof no);
  if (bind(descriptor, place->ai_addr, place->ai_addrlen) == 0 &&
      listen(descriptor, SOMAXCONN) == 0) {
    return descriptor;
  }
  const int cause = errno;
  close(descriptor);
  errno = cause;
  return -1;
}

}  // namespace

Listener Listener::open(const Hosts& hosts) {
  const int wanted = hosts.launcher_serves_store ? 0 : hosts.port;
  int descriptor = listen_on(hosts.are_one_machine ? "127.0.0.1" : "::", wanted);
  if (descriptor < 0 && !hosts.are_one_machine) descriptor = listen_on("0.0.0.0", wanted);
  if (descriptor < 0) {
    throw Error("cannot listen on port {}: {}; set MASTER_PORT to a free one on every host",
                hosts.port, std::strerror(errno));
  }
  return {descriptor, own_end(descriptor).second};
}

int port_of(int socket) { return own_end(socket).second; }

int connect_to(const std::string& name, int port) {
  const Addresses all = addresses_of(name, port, SOCK_STREAM);
  for (const addrinfo* next = all.get(); next != nullptr; next = next->ai_next) {
    const int descriptor = socket(next->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (descriptor < 0) continue;
    const timeval patience{.tv_sec = 10};
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    if (connect(descriptor, next->ai_addr, next->ai_addrlen) == 0) return descriptor;
    close(descriptor);
  }
  return -1;
}

std::vector<int> listening_sockets() {
  std::vector<int> sockets = os::open_descriptors();
  std::erase_if(sockets, [](int descriptor) {
    int listens = 0;
    socklen_t size = sizeof listens;
    return getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || listens == 0;
  });
  return sockets;
}

void stop_listening_on(int socket) {
  const int nothing = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  dup2(nothing, socket);
  close(nothing);
}

std::string address_toward(const std::string& name) {
  const Addresses all = addresses_of(name, 9, SOCK_DGRAM);
  std::string own;
  for (const addrinfo* next = all.get(); next != nullptr && own.empty(); next = next->ai_next) {
    const int probe = socket(next->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe < 0) continue;
    if (connect(probe, next->ai_addr, next->ai_addrlen) == 0) own = own_end(probe).first;
    close(probe);
  }
  return own;
}

}  // namespace hone::parallel
