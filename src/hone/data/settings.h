#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hone/config/data.h"
#include "hone/text/tokenizer.h"

namespace hone::data {

// The cache keeps two flags beside each id.
inline constexpr int64_t kMaxVocabSize = int64_t{1} << 30;

enum class RowKind {
  kExamples,
  kPairs,    // Two documents: a prompt with its chosen answer, and with its rejected one.
  kPrompts,  // Nothing is scored, and the file's row is kept.
};

// Everything but a file's content that decides the rows it gives.
struct Settings {
  config::Columns columns;
  bool chat = false;
  bool pack = false;
  bool isolate_documents = true;
  int64_t max_length = 0;
  int64_t vocab_size = kMaxVocabSize;
  const text::Tokenizer* tokenizer = nullptr;
  bool add_eos = true;
  RowKind kind = RowKind::kExamples;
  std::optional<std::string> system;
  config::Named<std::string> derive;
  bool tokenize_apart = false;
  config::Overlong overlong = config::Overlong::kAuto;
  bool score_last = false;

  std::string fingerprint() const;
  std::vector<std::string> named_columns() const;

  // Throws an InputError, without a location, unless the model has this id.
  void check_id(int64_t id) const;
};

}  // namespace hone::data
