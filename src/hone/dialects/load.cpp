#include "hone/dialects/load.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/config/yaml.h"
#include "hone/dialects/dialects.h"

namespace hone::dialects {
namespace {

void translate_command(Command command, const FindHardware& find_hardware, Loaded& loaded) {
  Node overrides = merge_layers({}, {}, take_overrides(command));
  std::erase_if(overrides.children, [](const Node& child) { return child.strength == 0; });
  loaded.dialect = command.dialect;
  Translation translation(std::move(command.words), std::move(overrides), find_hardware, loaded);
  translate(translation);
  loaded.written = translation.take_runs();
}

}  // namespace

Loaded load_all(const fs::path& file, std::span<const std::string> overrides,
                const FindHardware& find_hardware) {
  if (file.empty()) throw InputError("the config's path is empty; name a YAML file");
  std::error_code ignored;
  std::optional<Node> content;
  if (fs::exists(file, ignored) && !fs::is_directory(file, ignored)) content = read_yaml_file(file);
  Loaded loaded;
  if (auto command =
          recognize(file, content ? &*content : nullptr, {overrides.begin(), overrides.end()})) {
    translate_command(std::move(*command), find_hardware, loaded);
  } else {
    loaded.written = {merge_layers(file, content ? *content : read_yaml_file(file), overrides)};
  }
  std::ranges::transform(loaded.written, std::back_inserter(loaded.runs), config::resolve);
  return loaded;
}

Config load(const fs::path& file, std::span<const std::string> overrides) {
  Loaded loaded = load_all(file, overrides);
  if (loaded.runs.size() > 1) {
    throw InputError(
        "{}: lists {} runs, and this takes one; `hone convert` writes each as a config",
        file.string(), loaded.runs.size());
  }
  loaded.log_notes();
  return std::move(loaded.runs.at(0));
}

Node merge_native_layers(const fs::path& file, std::span<const std::string> overrides) {
  const Node content = file.empty() ? Node() : read_yaml_file(file);
  if (const auto command = recognize(file, &content, {})) {
    throw InputError(
        "{0}: is a {1} config; make a native one with `hone convert {0} --on MACHINE -o run.yaml`",
        file.string(), command->dialect);
  }
  return merge_layers(file, content, overrides);
}

}  // namespace hone::dialects
