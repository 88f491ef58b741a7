#include "hone/config/defaults.h"

#include <algorithm>

#include "hone/config/convert.h"
#include "hone/config/yaml.h"

namespace hone::config {
namespace {

// A key that is no section.
struct Leaf {
  std::string key;
  Slot slot;
  std::string text;

  bool is_default_in(const Config& config) const {
    return std::ranges::count(config.defaults, std::pair(key, text)) > 0;
  }
};

void collect_leaves(Slot section, const std::string& prefix, std::vector<Leaf>& leaves) {
  const Fields fields(section);
  for (const Field& field : fields.all()) {
    if (field.is_free_on_resume || !field.applies) continue;
    const std::string key = join_keys(prefix, field.name);
    const bool is_wrapped = field.slot.type->kind == Kind::kOptional && field.slot.size() > 0;
    if (const Slot inner = is_wrapped ? field.slot[0] : field.slot;
        inner.type->kind == Kind::kStruct) {
      collect_leaves(inner, key, leaves);
    } else {
      leaves.push_back({key, field.slot, flow_yaml(dump(field.slot, field.rules))});
    }
  }
}

std::vector<Leaf> leaves_of(Config& config) {
  std::vector<Leaf> leaves;
  collect_leaves(slot_of(config), "", leaves);
  return leaves;
}

// A lone value in place of a section, as in `distill: TEACHER`, writes all of the section.
bool is_written(const Node& root, const std::string& key) {
  const Node* node = &root;
  for (const std::string& part : split(key, ".")) {
    if (node->is_null()) return false;
    if (!node->is_map() || !node->replaced.empty()) return true;
    node = node->find(part);
    if (node == nullptr) return false;
  }
  return true;
}

}  // namespace

double default_learning_rate(const Config& config) {
  // The table is for rules that move each weight by about the rate, whatever its gradient's size.
  const Names like_adam = {"adamw", "adam", "adamax", "nadam", "radam", "rmsprop", "lion", "muon"};
  const std::string& rule = config.optimizer.name;
  if (std::ranges::count(like_adam, rule) == 0) return Optimizer::named(rule).learning_rate;
  if (config.model.starts_at_random()) return 1e-3;
  const bool is_gentle = !config.learns_tokens() && config.task != "reward";
  if (config.model.lora) return is_gentle ? 5e-5 : 3e-4;
  return is_gentle ? 1e-6 : 2e-5;
}

void note_defaults(Config& config, const Node& written) {
  config.defaults.clear();
  for (const Leaf& leaf : leaves_of(config)) {
    // `auto` asks for no length of its own, so it agrees with the one that an older run has.
    const bool is_open = leaf.key == "data.max_length" && !config.data.max_length;
    if (is_open || !is_written(written, leaf.key))
      config.defaults.emplace_back(leaf.key, leaf.text);
  }
}

Names written_keys(Config config) {
  Names keys;
  for (const Leaf& leaf : leaves_of(config)) {
    if (!leaf.is_default_in(config)) keys.push_back(leaf.key);
  }
  return keys;
}

void take_defaults(Config& config, Config other,
                   const std::function<bool(const std::string& key)>& accepts) {
  const std::vector<Leaf> theirs = leaves_of(other);
  for (const Leaf& leaf : leaves_of(config)) {
    const auto same = std::ranges::find(theirs, leaf.key, &Leaf::key);
    if (same == theirs.end() || !leaf.is_default_in(config) || !accepts(leaf.key)) continue;
    leaf.slot.type->copy(leaf.slot.value, same->slot.value);
  }
}

}  // namespace hone::config
