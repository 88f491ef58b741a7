#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Tokenizer {
  std::optional<std::string> source;

  void describe(Fields& field) {
    field("source", source, "A hub id or folder; `null` is the model's own tokenizer.").path();
  }
};

}  // namespace hone::config
