#pragma once

#include "hone/base/json.h"

namespace hone::report {

// From a completions.jsonl or a samples.jsonl, as much as a person will read:
// {total, steps: [{step, total, groups: [{prompt, answers: [{text, reward, ...}]}]}]}.
// The steps are spread evenly, and include the first and the last.
Json select_samples(const fs::path& file);

}  // namespace hone::report
