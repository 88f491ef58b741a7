#pragma once

#include <string>
#include <vector>

#include "hone/parallel/hosts.h"

namespace hone::parallel {

// The socket on which the first host serves the others. For one machine, it is on loopback alone.
struct Listener {
  int descriptor = -1;
  int port = 0;

  static Listener open(const Hosts& hosts);
};

int port_of(int socket);
// -1 if nobody answers there now.
int connect_to(const std::string& name, int port);

// Of this process.
std::vector<int> listening_sockets();
// For a socket of a library that has no call for this. Its descriptor stays taken.
void stop_listening_on(int socket);

// This machine's address on the way to `name`; nothing is sent. Empty if there is no way.
std::string address_toward(const std::string& name);

}  // namespace hone::parallel
