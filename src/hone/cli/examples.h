#pragma once

#include <CLI/App.hpp>

#include <string>

#include "hone/config/node.h"

namespace hone::cli {

// Ends a command's help with its examples, one to a line, and perhaps a remark.
inline void set_examples(CLI::App& command, const std::string& lines,
                         const std::string& remark = {}) {
  std::string footer = "EXAMPLES:";
  for (const std::string& line : config::split(lines, "\n")) footer += "\n  " + line;
  command.footer(remark.empty() ? footer : footer + "\n\n" + remark);
}

}  // namespace hone::cli
