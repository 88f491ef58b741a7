#include "hone/config/load.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/config/convert.h"
#include "hone/config/defaults.h"
#include "hone/config/text_file.h"
#include "hone/config/variables.h"
#include "hone/config/yaml.h"

namespace hone::config {
namespace {

constexpr int kMaxFiles = 64;
constexpr std::string_view kOverrideFile = "override_config_file";

void set_strength(Node& node, int strength) {
  node.strength = strength;
  for (Node& child : node.children) set_strength(child, strength);
}

// Merges layers, each stronger than the last.
class Layers {
 public:
  explicit Layers(const fs::path& file) : root_{.form = Node::Form::kMap, .origin = file.string()} {
    root_.add("output_dir", string_node(("runs" / file.stem()).string()));
  }

  const Node& merged() const { return root_; }

  void add_file(const fs::path& file) { add_layer(read_yaml_file(file), file); }

  void add_layer(Node layer, const fs::path& file) {
    if (layer.is_null()) return;
    if (!layer.is_map()) layer.refuse("", "not a config; it must be lines of `key: value`");
    if (const Node* extends = layer.find("extends")) {
      including_.push_back(file);
      for (const Node& base : extends->is_list() ? extends->children : std::vector{*extends}) {
        if (!base.is_null()) add_base(base, file.parent_path());
      }
      including_.pop_back();
    }
    // A section whose keys are all commented out must not erase those of weaker layers.
    const Fields sections(slot_of(config_));
    std::erase_if(layer.children, [&](const Node& child) {
      const Field* field = sections.find(child.key);
      return child.key == "extends" ||
             (child.is_null() && field != nullptr && field->slot.type->kind == Kind::kStruct);
    });
    set_strength(layer, ++strength_);
    root_.merge(std::move(layer));
  }

  void add_settings(const std::vector<Setting>& settings) {
    ++strength_;
    for (const auto& [key, value, origin] : settings) {
      Node layer = nest_under(key, parse_yaml_value(value, origin, key));
      set_strength(layer, strength_);
      root_.merge(std::move(layer));
    }
  }

  void add_environment() {
    add_settings(settings_from_environment(all_keys(*slot_of(config_).type)));
  }

 private:
  void add_base(const Node& base, const fs::path& folder) {
    if (!base.is_scalar()) base.refuse("extends", "must be a path or a list of paths");
    const fs::path file = folder / expand_home(base.text);
    std::error_code ignored;
    if (!fs::exists(file, ignored)) {
      base.refuse("extends", fmt::format("{} does not exist; the path is relative to the file "
                                         "that names it",
                                         file.string()));
    }
    for (const fs::path& outer : including_) {
      if (fs::equivalent(outer, file, ignored)) {
        base.refuse("extends", fmt::format("{} extends itself; break the cycle", file.string()));
      }
    }
    if (++files_ > kMaxFiles) {
      base.refuse("extends", fmt::format("more than {} files; combine some", kMaxFiles));
    }
    add_file(file);
  }

  Node root_;
  Config config_;
  std::vector<fs::path> including_;
  int files_ = 0;
  int strength_ = 0;
};

Setting parse_override(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == std::string_view::npos) {
    throw InputError("command line: `{:.200}` is not an override; write key=value, with no spaces",
                     text);
  }
  Setting setting{std::string(trim(text.substr(0, equals))),
                  std::string(trim(text.substr(equals + 1))), "command line"};
  if (setting.value.empty()) {
    throw InputError("command line: {:.200}: nothing follows the =; give a value, or `null`",
                     setting.key);
  }
  return setting;
}

}  // namespace

Node nest_under(const std::string& key, Node value) {
  const Names parts = split(key, ".");
  const std::string origin = value.origin;
  if (parts.size() > kMaxDepth / 2 || std::ranges::count(parts, "") > 0 || !is_utf8(key)) {
    throw InputError("{}: `{:.200}` is not a key; write one like train.steps", origin, key);
  }
  for (const std::string& part : std::views::reverse(parts)) {
    Node parent{.form = Node::Form::kMap, .origin = origin};
    parent.add(part, std::move(value));
    value = std::move(parent);
  }
  return value;
}

Config resolve(const Node& merged) {
  Config config;
  read_into(slot_of(config), merged, "");
  note_defaults(config, merged);
  return config;
}

Node merge_layers(const fs::path& file, Node content, std::span<const std::string> overrides) {
  Layers layers(file);
  layers.add_layer(std::move(content), file);
  std::vector<Setting> settings;
  for (const std::string& text : overrides) {
    Setting setting = parse_override(text);
    if (setting.key == kOverrideFile) {
      layers.add_file(expand_home(setting.value));
    } else {
      settings.push_back(std::move(setting));
    }
  }
  layers.add_environment();
  layers.add_settings(settings);
  return layers.merged();
}

Config load(const fs::path& file, std::span<const std::string> overrides) {
  if (file.empty()) throw InputError("the config's path is empty; name a YAML file");
  return resolve(merge_layers(file, read_yaml_file(file), overrides));
}

Config load_resolved(const fs::path& file) {
  Layers layers(file);
  layers.add_file(file);
  return resolve(layers.merged());
}

}  // namespace hone::config
