#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace hone {

// The arguments of a Worker that runs `script`, which can import hone_worker.py. No file in the
// working folder hides a library, and no __pycache__ is written.
std::vector<std::string> python_command(const std::string& python, std::string_view script);

}  // namespace hone
