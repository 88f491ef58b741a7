#pragma once

#include <string_view>

#include "hone/text/jinja/syntax.h"

namespace hone::text::jinja {

// An InputError starts with "line N: ".
Block parse(std::string_view source);

}  // namespace hone::text::jinja
