#pragma once

#include "hone/config/config.h"

namespace hone::config {

// A value of a config that may be a local path.
struct Input {
  enum class Kind { kData, kModel, kCode };

  const char* key;
  std::string* text;
  Kind kind;
  std::string suffix{};  // What follows the path in the text, as in rewards.py:function.

  std::string path() const { return text->substr(0, text->size() - suffix.size()); }
};

// They point into the config. Some may be addresses or hub ids.
std::vector<Input> inputs_of(Config& config);

}  // namespace hone::config
