#pragma once

#include <string_view>

namespace hone::tasks {

// Whether the text's final answer is `right`. That is its last \boxed{}, looked for between the
// last two tags if it has them, or else what stands there. Numbers and fractions are compared by
// value, and anything else as text without spaces.
bool has_right_answer(std::string_view text, std::string_view right, std::string_view start_tag,
                      std::string_view end_tag);

}  // namespace hone::tasks
