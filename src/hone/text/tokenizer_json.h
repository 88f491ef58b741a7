#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "hone/text/added_tokens.h"
#include "hone/text/bpe.h"
#include "hone/text/normalizer.h"
#include "hone/text/pre_tokenizer.h"

namespace hone::text {

// How a token's spelling becomes text.
struct Decoding {
  bool spelled_bytes = false;
  bool fallback_bytes = false;
  std::string space_mark;          // Stands for a space, unless it is empty.
  bool drops_first_space = false;  // The one that encoding put before the text.

  std::string text_of(std::string_view token) const;
};

// What tokenizer.json describes, in the order in which a text passes through.
struct Pipeline {
  std::vector<AddedToken> added_tokens;  // Without ids yet.
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  std::unique_ptr<const WordModel> model;
  std::vector<int32_t> prefix;  // The post-processor's special tokens.
  std::vector<int32_t> suffix;
  Decoding decoding;
};

// Throws an InputError, without the file's name, for what is malformed or not supported.
Pipeline parse_tokenizer_json(const std::string& text);

}  // namespace hone::text
