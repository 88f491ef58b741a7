#pragma once

#include <functional>
#include <string>

#include "hone/config/mesh.h"
#include "hone/parallel/hosts.h"

namespace hone::parallel {

// Processes along each axis. Ranks count along tp first and then ep, so that those who talk
// most share a host.
struct Shape {
  int dp = 1;
  int fsdp = 1;
  int ep = 1;
  int tp = 1;

  int size() const { return portions() * tp; }
  int portions() const { return dp * fsdp * ep; }  // Each has rows of its own.
  std::string text() const;                        // {fsdp: 2, tp: 2}
};

// Settles the -1s, which share out `devices_per_host`. A mesh that does not suit the hosts is an
// InputError with shapes that would.
Shape resolve(const config::Mesh& mesh, const Hosts& hosts, int devices_per_host);

// For messages: some shapes of this size whose tp `suits`.
std::string shapes_of_size(int size, const std::function<bool(int tp)>& suits = {});

}  // namespace hone::parallel
