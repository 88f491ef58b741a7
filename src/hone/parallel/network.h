#pragma once

#include <string>

#include "hone/parallel/hosts.h"

namespace hone::parallel {

// The socket on which the first host serves the others. For one machine, it is on loopback alone.
struct Listener {
  int descriptor = -1;
  int port = 0;

  static Listener open(const Hosts& hosts);
};

// This machine's address on the way to `name`; nothing is sent. Empty if there is no way.
std::string address_toward(const std::string& name);

}  // namespace hone::parallel
