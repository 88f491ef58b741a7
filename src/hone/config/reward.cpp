#include "hone/config/reward.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/credentials.h"
#include "hone/config/keys.h"

namespace hone::config {

void Reward::check(const Written& written) const {
  const Names known = built_in();
  if (!is_python() && !is_http() && !is_model() && std::ranges::count(known, name) == 0) {
    const auto near = nearest(name, known);
    written.refuse(
        "name",
        near ? fmt::format("no such reward; did you mean `{}`?", *near)
             : fmt::format("no such reward; use a Python file, a URL, a model such as ./scorer, {}",
                           either(known)));
  }
  if (is_http()) refuse_login_in(name, written);
  if (tags.size() != 2 || tags[0].empty() || tags[1].empty())
    written.refuse("tags", "give two texts, such as [<answer>, </answer>]");
  if (name == "regex" && !pattern) written.refuse("", "`regex` needs a `pattern`; add one");
}

}  // namespace hone::config
