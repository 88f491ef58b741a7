#include "hone/cli/init/draft.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <ranges>

#include "hone/base/error.h"
#include "hone/config/convert.h"
#include "hone/config/keys.h"
#include "hone/config/load.h"
#include "hone/config/yaml.h"
#include "hone/dialects/load.h"

namespace hone::cli {
namespace {

using config::Node;

constexpr const char* kOrigin = "hone init";

// True if nothing of the node is left.
bool drop_variables(Node& node) {
  if (!node.is_map() || node.children.empty()) return node.origin.starts_with("HONE_");
  std::vector<Node> kept;
  for (Node& child : node.children) {
    if (!drop_variables(child)) kept.push_back(std::move(child));
  }
  node.children = std::move(kept);
  return node.children.empty();
}

// Into the order of the reference page.
void sort_keys(Node& map, std::string_view prefix, std::span<const config::Key> keys) {
  std::ranges::stable_sort(map.children, {}, [&](const Node& child) {
    return std::ranges::find(keys, config::join_keys(prefix, child.key), &config::Key::path);
  });
}

}  // namespace

Draft::Draft(std::span<const std::string> overrides)
    : layers_(dialects::merge_native_layers({}, overrides)) {
  // Without an origin it is the default, which is made from a file's name.
  std::erase_if(layers_.children, [](const Node& child) { return child.origin.empty(); });
  given_ = layers_;
  drop_variables(given_);
}

bool Draft::is_given(std::string_view key) const {
  const Node* node = &given_;
  for (const std::string& part : config::split(key, ".")) {
    if (!node->is_map()) return true;
    node = node->find(part);
    if (node == nullptr) return false;
  }
  return true;
}

void Draft::choose(const std::string& key, const Json& value, std::string comment) {
  if (is_given(key) || comments_.contains(key)) return;
  Node layer = value.is_number_float() ? config::number_node(value)
                                       : config::parse_yaml_value(dump_json(value), kOrigin, key);
  for (const std::string& part : config::split(key, ".") | std::views::reverse) {
    Node parent{.form = Node::Form::kMap, .origin = kOrigin};
    parent.add(part, std::move(layer));
    layer = std::move(parent);
  }
  chosen_.merge(std::move(layer));
  comments_[key] = std::move(comment);
}

config::Config Draft::resolve() const {
  Node all = chosen_;
  all.merge(layers_);
  config::Config config;
  config::read_into(config::slot_of(config), all, "");
  return config;
}

std::string Draft::text() const {
  constexpr size_t kCommentColumn = 24;
  std::string text;
  const auto add_line = [&](const std::string& key, const std::string& line) {
    const auto comment = comments_.find(key);
    const bool has_comment = comment != comments_.end() && !comment->second.empty();
    text += has_comment ? fmt::format("{:<{}}  # {}\n", line, kCommentColumn, comment->second)
                        : line + "\n";
  };
  config::Config defaults;
  const std::vector<config::Key> keys = config::all_keys(*config::slot_of(defaults).type);
  Node all = chosen_;
  all.merge(given_);
  sort_keys(all, "", keys);
  for (Node& section : all.children) {
    if (!section.is_map() || section.children.empty()) {
      add_line(section.key, section.key + ": " + config::flow_yaml(section));
      continue;
    }
    text += section.key + ":\n";
    sort_keys(section, section.key, keys);
    for (const Node& child : section.children) {
      add_line(config::join_keys(section.key, child.key),
               fmt::format("  {}: {}", child.key, config::flow_yaml(child)));
    }
  }
  return text;
}

}  // namespace hone::cli
