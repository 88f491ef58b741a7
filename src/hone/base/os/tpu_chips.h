#pragma once

#include "hone/base/os/machine.h"

namespace hone {

struct TpuChips {
  int count = 0;
  std::string generation;  // v6e
  int devices_each = 1;    // As XLA counts them.
  int counted = 1;         // What each adds to the number in a slice's name.
};

// Those on this machine's PCI bus.
TpuChips find_tpu_chips(const SystemFolders& system = {});

}  // namespace hone
