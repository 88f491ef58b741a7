#pragma once

#include "hone/train/callback.h"

namespace hone::train {

// A callback that is a class or a function in Python, and runs in a process of its own.
struct PythonFile {
  std::string path;    // Empty for one of hone's own.
  std::string source;  // Of one of hone's own.
  std::string name;    // If empty, the file has only one callback.
  Json options;        // For the class's constructor.
  std::string place;   // In messages.
  bool is_logger = false;
};

std::unique_ptr<Callback> make_python_file(PythonFile file);

}  // namespace hone::train
