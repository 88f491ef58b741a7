#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "hone/base/files.h"

namespace hone::fuzz {

struct Target {
  // May throw an InputError. Any other exception is a fault, so `require` states what must hold.
  void (*read)(std::string_view input);
  std::vector<std::string> (*seeds)();
  // Between white space: what the parser knows and the seeds may lack.
  std::string (*words)() = nullptr;
};

// Each target's file calls it once, at start-up.
bool declare(const Target& target);

// Replaces a file in the current folder, and returns its path.
fs::path write_input(const fs::path& name, std::string_view bytes);

}  // namespace hone::fuzz
