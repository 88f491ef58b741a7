#pragma once

#include <map>
#include <span>
#include <string>

#include "hone/config/config.h"
#include "hone/config/node.h"

namespace hone::cli {

// A config in the making: the keys that the user gave, and those that hone chose with their
// reasons.
class Draft {
 public:
  explicit Draft(std::span<const std::string> overrides);

  // Also true below a part that the user set to null.
  bool is_given(std::string_view key) const;

  // Does nothing to a key that is given or chosen. The comment must have no text of the user's.
  void choose(const std::string& key, const Json& value, std::string comment = {});

  // What `hone train` would make of text(), with the present HONE_* variables.
  config::Config resolve() const;
  std::string text() const;

 private:
  config::Node layers_;  // The overrides and the variables.
  config::Node given_;   // The overrides alone.
  config::Node chosen_{.form = config::Node::Form::kMap};
  std::map<std::string, std::string> comments_;
};

}  // namespace hone::cli
