#pragma once

#include "hone/base/json.h"

namespace hone::report {

// {steps, tokens, seconds, curves: [{name, ...}]} from a metrics.jsonl.
Json summarize_metrics(const fs::path& file);

}  // namespace hone::report
