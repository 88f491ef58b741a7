#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Tokenizer {
  static constexpr const char* kBytes = "bytes";
  static constexpr const char* kCharacters = "characters";

  std::optional<std::string> source;

  void describe(Fields& field) {
    field("source", source,
          "A hub id, a folder, `bytes` or `characters`; `null` is the model's own tokenizer.")
        .path();
  }
};

}  // namespace hone::config
