#pragma once

#include "hone/base/json.h"
#include "hone/config/values.h"

// Comparing answers that are JSON. The order of keys does not count, and 1.0 is 1. A right answer
// of another form is an InputError, without a location.
namespace hone::tasks {

// Among `names`, or among all keys of the right answer. 0 if the text is no JSON object.
double share_of_right_fields(std::string_view text, std::string_view right,
                             const config::Names& names);

// In any order. `calls` is [{name, arguments}]; `right` may also be one call, or OpenAI's form.
bool are_same_calls(const Json& calls, const Json& right);

}  // namespace hone::tasks
