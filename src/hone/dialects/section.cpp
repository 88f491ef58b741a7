#include "hone/dialects/section.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/keys.h"
#include "hone/config/yaml.h"

namespace hone::dialects {
namespace {

// Keeps products of a few of them far from overflow.
constexpr int64_t kLargestInteger = int64_t{1} << 40;

std::string shown(const Node& value) {
  if (is_empty_value(value)) return "missing";
  return fmt::format("is `{:.60}`", value.is_scalar() ? value.text : flow_yaml(value));
}

}  // namespace

Section::Section(Translation& translation, Node map, std::string path, std::string_view table)
    : translation_(&translation),
      map_(std::move(map)),
      path_(std::move(path)),
      table_(find_key_table(translation.loaded().dialect, table)) {
  require(table_ != nullptr, "there is no table of keys named {}", table);
  if (!map_.is_map() && !is_empty_value(map_))
    map_.refuse(path_.substr(0, path_.size() - 1), shown(map_) + "; use a map of keys");
  // What the model is comes before how its file is spelt.
  for (const Node& key : map_.children) {
    const KeyFate* known = table_->find(key.key);
    if (known == nullptr || known->fate != Fate::kUnsupported || is_same_value(key, known->usual) ||
        key.is_null()) {
      continue;
    }
    refuse(key.key,
           fmt::format("{}, but hone does not support {}; {}", shown(key), known->reason,
                       is_empty_value(known->usual) ? "remove the key"
                                                    : "set it to " + flow_yaml(known->usual)));
  }
  for (const Node& key : map_.children) {
    const KeyFate* known = table_->find(key.key);
    if (known == nullptr) {
      settle_unknown(key);
    } else if (known->fate == Fate::kIdle) {
      translation.list_idle(name_of(key.key), known->reason, key.strength < 0);
    }
  }
}

void Section::settle_unknown(const Node& key) const {
  Names names;
  for (const auto& [name, fate] : table_->keys) names.push_back(name);
  const auto near = nearest(key.key, names);
  const std::string advice = near ? fmt::format("did you mean `{}`?", *near) : "remove it";
  if (!table_->tolerates_unknown) key.refuse(name_of(key.key), "unknown key; " + advice);
  translation_->note("{}: {:.200}: unknown key, which the source ignores too; {}", key.origin,
                     name_of(key.key), advice);
}

const Node& Section::get(std::string_view key) const {
  const KeyFate* known = table_->find(key);
  require(known != nullptr && known->fate == Fate::kHonoured, "{} does not honour {}", table_->name,
          key);
  const Node* written = map_.find(key);
  return written != nullptr ? *written : known->usual;
}

bool Section::is_usual(std::string_view key) const {
  const Node& value = get(key);
  return is_same_value(value, table_->find(key)->usual);
}

int64_t Section::integer(std::string_view key, int64_t least) const {
  const auto value = get(key).to_integer();
  if (value >= least && value <= kLargestInteger) return *value;
  refuse(key, fmt::format("{}; use a whole number, at least {}", shown(get(key)), least));
}

double Section::number(std::string_view key, double least) const {
  const auto value = get(key).to_number();
  if (value >= least && value <= kLargestInteger) return *value;
  refuse(key, fmt::format("{}; use a number, at least {}", shown(get(key)), least));
}

bool Section::flag(std::string_view key) const {
  if (!has(key)) return false;
  if (const auto value = get(key).to_bool()) return *value;
  refuse(key, shown(get(key)) + "; use true or false");
}

std::string Section::text(std::string_view key) const {
  if (!get(key).children.empty()) refuse(key, shown(get(key)) + "; use text");
  return get(key).text;
}

std::string Section::word(std::string_view key, const Names& choices) const {
  std::string found = lowercase(text(key));
  if (std::ranges::count(choices, found) > 0) return found;
  refuse(key, fmt::format("{}{}; use {}", shown(get(key)),
                          has(key) ? ", which hone does not support" : "", either(choices)));
}

std::vector<Node> Section::items(std::string_view key) const {
  const Node& value = get(key);
  return value.is_list() || is_empty_value(value) ? value.children : std::vector{value};
}

Names Section::texts(std::string_view key) const {
  Names all;
  for (const Node& item : items(key)) {
    if (!item.is_scalar()) refuse(key, shown(get(key)) + "; use a list of texts");
    all.push_back(item.text);
  }
  return all;
}

std::vector<double> Section::numbers(std::string_view key) const {
  std::vector<double> all;
  for (const Node& item : items(key)) {
    const auto value = item.to_number();
    if (!(value >= 0 && value <= kLargestInteger))
      refuse(key, shown(get(key)) + "; use a list of numbers that are not negative");
    all.push_back(*value);
  }
  return all;
}

Section Section::section(std::string_view key, std::string_view table) const {
  Node map = get(key);
  if (map_.find(key) == nullptr) map.origin = map_.origin;
  return {*translation_, std::move(map), name_of(key) + ".", table};
}

void Section::list_idle(std::string_view key, const std::string& reason) const {
  const Node* written = map_.find(key);
  if (written != nullptr)
    translation_->list_idle(name_of(key), reason, written->strength < 0 && is_usual(key));
}

void Section::refuse(std::string_view key, std::string_view problem) const {
  const Node* written = map_.find(key);
  const std::string name = key.empty() ? path_.substr(0, path_.size() - 1) : name_of(key);
  (written != nullptr ? *written : map_).refuse(name, problem);
}

std::vector<NamedClass> NamedClass::all_in(const Node& node, const std::string& path) {
  std::vector<NamedClass> all;
  if (is_empty_value(node)) return all;
  for (const Node& entry : node.is_list() ? node.children : std::vector{node}) {
    if (!entry.is_map() || entry.children.empty())
      entry.refuse(path, shown(entry) + "; write a class and its options, as in `Name: {}`");
    for (const Node& named : entry.children)
      all.push_back({named.key, named, path + "." + named.key});
  }
  return all;
}

Section NamedClass::open(Translation& translation, const std::string& group) const {
  const std::string& dialect = translation.loaded().dialect;
  const std::string start = group + " ";
  if (find_key_table(dialect, start + name) != nullptr)
    return {translation, options, path + ".", start + name};
  Names known;
  for (const KeyTable& table : key_tables(dialect)) {
    if (table.name.starts_with(start)) known.push_back(table.name.substr(start.size()));
  }
  options.refuse(path, fmt::format("hone does not support the {} `{:.60}`; use {}", group, name,
                                   either(known)));
}

}  // namespace hone::dialects
