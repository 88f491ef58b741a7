#include "hone/hub/selection.h"

#include <fnmatch.h>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/hub/source.h"

namespace hone::hub {

bool matches_glob(std::string_view pattern, std::string_view name) {
  const fs::path path = name;
  const std::vector<fs::path> parts(path.begin(), path.end());
  // Whether the pattern so far can match the first i parts.
  std::vector<bool> reached(parts.size() + 1);
  reached[0] = true;
  for (const fs::path& step : fs::path(pattern)) {
    std::vector<bool> next(reached.size());
    for (size_t i = 0; i < next.size(); ++i) {
      next[i] = step == "**" ? reached[i] || (i > 0 && next[i - 1])
                             : i > 0 && reached[i - 1] &&
                                   fnmatch(step.c_str(), parts[i - 1].c_str(), FNM_PERIOD) == 0;
    }
    reached = std::move(next);
  }
  return reached.back();
}

FileNames select_files(const FileNames& names, std::string pattern, const IsData& is_data) {
  if (names.contains(pattern)) return {pattern};
  if (pattern.ends_with('/')) pattern.pop_back();
  const std::string inside = pattern.empty() ? "**/*" : pattern + "/**/*";
  FileNames selected;
  for (const std::string& name : names) {
    const bool is_hidden = ("/" + name).find("/.") != std::string::npos && is_safe_path(name);
    if (matches_glob(inside, name) || name.starts_with(pattern + "/")
            ? is_data(name) && !is_hidden
            : matches_glob(pattern, name)) {
      selected.insert(name);
    }
  }
  return selected;
}

void check_name(const std::string& label, const std::string& name) {
  if (is_safe_path(name)) return;
  throw InputError("{}: lists {:.200?}, which is no name of a file inside it; remove that file",
                   label, name);
}

}  // namespace hone::hub
