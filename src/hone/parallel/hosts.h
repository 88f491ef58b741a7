#pragma once

#include <string>

namespace hone::parallel {

// The commands that a launcher started for one run, as a rule one on each machine.
struct Hosts {
  int count = 1;
  int index = 0;
  std::string launcher;  // The variable that gave the count; empty without a launcher.
  // Where all meet. Without a launcher, any free port will do.
  std::string address = "127.0.0.1";
  int port = 0;
  bool are_one_machine = true;
  bool are_single_processes = false;  // The launcher has started every process itself.
  bool launcher_serves_store = false;
  std::string attempt;  // Tells a launcher's restarts apart.

  // From the variables of torchrun, a JobSet, srun or a TPU VM. A bad one is an InputError.
  static Hosts from_environment();
};

}  // namespace hone::parallel
