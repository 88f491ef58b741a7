#pragma once

#include "hone/base/json.h"

// Prompts and answers as a page shows them.
namespace hone::report {

std::string without_middle(const std::string& text);
std::string plain_text(const Json& value);
// A chat has a line for each turn.
std::string prompt_text(const Json& prompt);

}  // namespace hone::report
