#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hone/text/added_tokens.h"
#include "hone/text/bpe.h"
#include "hone/text/normalizer.h"
#include "hone/text/pre_tokenizer.h"

namespace hone::text {

// What tokenizer.json describes, in the order in which a text passes through.
struct Pipeline {
  std::vector<AddedToken> added_tokens;  // Without ids yet.
  std::vector<Normalizer> normalizers;
  std::vector<PreTokenizer> pre_tokenizers;
  Bpe model;
  std::vector<int32_t> prefix;  // The post-processor's special tokens.
  std::vector<int32_t> suffix;
};

// Throws an InputError, without the file's name, for what is malformed or not supported.
Pipeline parse_tokenizer_json(const std::string& text);

}  // namespace hone::text
