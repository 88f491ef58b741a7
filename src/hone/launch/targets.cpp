#include "hone/launch/targets.h"

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/keys.h"
#include "hone/config/yaml.h"

namespace hone::launch {

config::Node read_target(const config::Node& name) {
  const fs::path file = user_folder("XDG_CONFIG_HOME", ".config") / "targets.yaml";
  std::error_code ignored;
  const config::Node targets =
      fs::exists(file, ignored) ? config::read_yaml_file(file) : config::Node{};
  if (!targets.is_null() && !targets.is_map()) {
    targets.refuse("", "must be lines like `prod: {cluster: ..., image: ...}`");
  }
  const config::Node* target = targets.find(name.text);
  if (target == nullptr) {
    config::Names known;
    for (const config::Node& other : targets.children) known.push_back(other.key);
    name.refuse("job.target",
                fmt::format("{} has no `{:.60}`; add it{}", file.string(), name.text,
                            known.empty() ? "" : ", or use " + config::either(known)));
  }
  if (!target->is_map()) target->refuse(name.text, "must be a map of the keys of `job`");
  if (const config::Node* inner = target->find("target")) {
    inner->refuse(name.text + ".target", "a target cannot name another; share keys with `<<`");
  }
  return *target;
}

fs::path user_folder(const char* variable, const char* usual) {
  if (const auto folder = environment(variable)) return fs::absolute(*folder) / "hone";
  if (const auto home = environment("HOME")) return fs::absolute(*home) / usual / "hone";
  throw InputError("there is no home folder; set HOME or {}", variable);
}

}  // namespace hone::launch
