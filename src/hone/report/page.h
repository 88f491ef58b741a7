#pragma once

#include <string>

#include "hone/base/json.h"

namespace hone::report {

// One HTML page that needs no other file, from what summarize_runs() gives.
std::string render_page(const Json& runs);

}  // namespace hone::report
