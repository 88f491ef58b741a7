#pragma once

#include <string>

namespace hone::report {

struct Export {
  std::string source;  // A run, a folder within one, or any other model.
  std::string name;
  std::string base;  // Of the model as it was loaded; a run's config knows better.
  std::string format;
  std::string type;  // Empty for the format's default.
  bool is_adapter = false;
  bool is_classifier = false;
};

// The README.md of an export: its base, data, config and scores, as far as a run tells them. It
// has no row of data, and of a local file only the name.
std::string model_card(const Export& exported);

}  // namespace hone::report
