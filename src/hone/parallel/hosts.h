#pragma once

#include <functional>
#include <map>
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
  int slices = 1;       // Of TPUs, each with as many of the hosts.
  std::string attempt;  // Tells a launcher's restarts apart.
  std::string secret;   // supervise() finds it.

  // From the variables of torchrun, a JobSet, srun or a TPU slice. A bad one is an InputError.
  // Where none is set, `ask_tpu_vm` may give values for a TPU VM's.
  using Variables = std::map<std::string, std::string>;
  static Hosts from_environment(const std::function<Variables()>& ask_tpu_vm = {});
};

}  // namespace hone::parallel
