#include <fmt/ranges.h>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/text_file.h"
#include "hone/dialects/maxtext/parts.h"

namespace hone::dialects::maxtext {
namespace {

constexpr const char* kBaseFile = "base.yml";
constexpr int kMostParents = 16;

void spell_nulls(Node& node) {
  if (lowercase(node.text) == "none" && node.key != "remat_policy")
    node = {.key = node.key, .origin = node.origin};
  std::ranges::for_each(node.children, spell_nulls);
}

bool is_present(const fs::path& file) {
  std::error_code ignored;
  return fs::exists(file, ignored);
}

// Beside its child, or in a folder above it, as the packaged ones are.
fs::path find_parent(const Node& name, const fs::path& child) {
  fs::path parent = expand_home(name.text);
  for (const char* up : {".", "..", "../..", "../../.."}) {
    fs::path file = (child.parent_path() / up / parent).lexically_normal();
    if (name.is_scalar() && is_present(file)) return file;
  }
  if (parent.filename() == kBaseFile) return parent;
  name.refuse("base_config", fmt::format("{} is not beside the file or above it; of MaxText's own "
                                         "files only base.yml is built in",
                                         parent.string()));
}

// A newer MaxText has keys that the table lacks, and its base file says which.
void mark_as_base(Translation& translation, Node& file, Names& newer_keys) {
  const KeyTable& table = *find_key_table("maxtext", kTable);
  for (Node& key : file.children) {
    key.strength = -1;
    if (table.find(key.key) == nullptr) newer_keys.push_back(key.key);
  }
  if (newer_keys.empty()) return;
  translation.note("{} has keys that hone does not know and cannot honour: {}", kBaseFile,
                   fmt::join(newer_keys, ", "));
}

Node read_chain(Translation& translation, const fs::path& file, Names& newer_keys, int depth = 0) {
  Node merged{.form = Node::Form::kMap, .origin = file.string()};
  if (file.filename() == kBaseFile && !is_present(file)) return merged;
  Node own = read_map(file);
  spell_nulls(own);
  if (const Node* parent = own.find("base_config"); parent != nullptr && !is_empty_value(*parent)) {
    if (depth == kMostParents)
      parent->refuse("base_config", "the chain of files does not end; break the cycle");
    merged = read_chain(translation, find_parent(*parent, file), newer_keys, depth + 1);
    merged.origin = file.string();
  } else if (file.filename() == kBaseFile) {
    mark_as_base(translation, own, newer_keys);
  }
  merged.merge(std::move(own));
  return merged;
}

Node read_model(const Node& name, const fs::path& file) {
  if (is_empty_value(name) || name.text == "default") return {Node::Form::kMap};
  for (const char* folder : {"models", "../models"}) {
    const fs::path model = (file.parent_path() / folder / (name.text + ".yml")).lexically_normal();
    if (!is_present(model)) continue;
    Node keys = read_map(model);
    spell_nulls(keys);
    return keys;
  }
  return named_model(name);
}

void refuse_contradictions(const Node& model, const Node& stronger) {
  for (const Node& key : stronger.children) {
    const Node* own = model.find(key.key);
    if (own == nullptr || (key.origin == "command line" && is_same_value(*own, key))) continue;
    key.refuse(key.key,
               "the model named by model_name sets this too; add override_model_config=true");
  }
}

}  // namespace

Node merge_layers(Translation& translation) {
  Names words = translation.words();
  const bool names_file = !words.empty() && words[0].find('=') == std::string::npos;
  const fs::path file = names_file ? expand_home(words[0]) : "";
  Node stronger{Node::Form::kMap};
  for (size_t i = names_file ? 1 : 0; i < words.size(); ++i)
    stronger.merge(parse_argument(words[i]));
  for (Node& variable : read_variables("M_").children) {
    if (stronger.find(variable.key) != nullptr)
      variable.refuse(variable.key, "an argument sets this too; unset the variable");
    stronger.children.push_back(std::move(variable));
  }
  spell_nulls(stronger);

  Names newer_keys;
  Node merged = names_file ? read_chain(translation, file, newer_keys)
                           : Node{.form = Node::Form::kMap, .origin = kBaseFile};
  const auto find = [&](const char* key) {
    const Node* found = stronger.find(key) != nullptr ? stronger.find(key) : merged.find(key);
    return found != nullptr ? *found : Node();
  };
  // A model's file that is run alone is still that model, and some blocks go by the name.
  if (file.parent_path().filename() == "models" && find("model_name").is_null() &&
      find("base_config").is_null()) {
    merged.add("model_name", string_node(file.stem().string()));
  } else {
    Node model = read_model(find("model_name"), file);
    if (!find("override_model_config").to_bool().value_or(false))
      refuse_contradictions(model, stronger);
    merged.merge(std::move(model));
  }
  merged.merge(std::move(stronger));
  std::erase_if(merged.children,
                [&](const Node& key) { return std::ranges::count(newer_keys, key.key) > 0; });
  return merged;
}

}  // namespace hone::dialects::maxtext
