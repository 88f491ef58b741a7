#pragma once

#include <nlohmann/json.hpp>

#include <span>

#include "hone/text/added_tokens.h"

// Parts of a tokenizer.json, for writing one.
namespace hone::text {

// Unlike Json, it finds a key of a whole vocabulary quickly.
using LargeJson = nlohmann::json;

LargeJson json_of(const AddedToken& token);
// The post-processor that puts these around each text.
LargeJson template_around(std::span<const AddedToken> before, std::span<const AddedToken> after);

}  // namespace hone::text
