#pragma once

#include <string_view>

namespace hone::tasks {

// Popović's character n-gram F-score, from 0 to 1, with sacreBLEU's settings: n-grams of up to six
// characters without spaces, and recall counted twice.
double chrf(std::string_view text, std::string_view reference);

}  // namespace hone::tasks
