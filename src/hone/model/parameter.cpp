#include "hone/model/parameter.h"

#include <fnmatch.h>

namespace hone::model {

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(("*." + pattern + ".*").c_str(), ("." + name + ".").c_str(), 0) == 0;
}

}  // namespace hone::model
