#pragma once

#include <sys/types.h>

#include <string>
#include <utility>
#include <vector>

namespace hone::os {

struct Spawning {
  enum class Group { kOurs, kNew, kNewSession };

  std::vector<int> descriptors;  // They become the child's 0, 1, 2 and so on.
  std::vector<std::pair<std::string, std::string>> variables;  // These beat this process's own.
  Group group = Group::kOurs;
  bool ends_with_us = false;  // It gets SIGTERM when the thread that started it ends.
};

// Starts a program, which is looked up in PATH; no shell reads the arguments. One that cannot be
// started is an InputError.
pid_t spawn(const std::vector<std::string>& arguments, const Spawning& how);

// The child's status, as waitpid() gives it.
int wait_for(pid_t child);

}  // namespace hone::os
