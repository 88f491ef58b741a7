#pragma once

#include <string>
#include <string_view>

#include "hone/base/json.h"

namespace hone::text {

// The tokenizer.json for a SentencePiece .model file, so that one engine reads both and every saved
// folder has the form that other programs read best. `config` is the folder's
// tokenizer_config.json, and gains the named tokens that it lacks. A fault is an InputError without
// the file's name. This is the entry of the module with SentencePiece's library.
extern "C" void hone_convert_sentencepiece(std::string_view model, Json& config,
                                           std::string& converted);

}  // namespace hone::text
