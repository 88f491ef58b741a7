#include "hone/dialects/key_table.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>

#include "hone/base/strings.h"
#include "hone/config/load.h"
#include "hone/config/yaml.h"

namespace hone::dialects {
namespace {

struct TableSource {
  std::string_view dialect, title, text;
};

constexpr std::array<TableSource, 8> kTableSources = {{
    {
        "tunix",
        "Tunix",
#include "hone/dialects/tunix/keys.yaml.inc"
    },
    {
        "maxtext",
        "MaxText",
#include "hone/dialects/maxtext/keys.yaml.inc"
    },
    {
        "cerebras",
        "Cerebras",
#include "hone/dialects/cerebras/keys.yaml.inc"
    },
    {
        "pax",
        "Pax",
#include "hone/dialects/pax/keys.yaml.inc"
    },
    {
        "axolotl",
        "Axolotl",
#include "hone/dialects/axolotl/keys.yaml.inc"
    },
    {
        "llamafactory",
        "LLaMA-Factory",
#include "hone/dialects/llamafactory/keys.yaml.inc"
    },
    {
        "trl",
        "TRL",
#include "hone/dialects/trl/keys.yaml.inc"
    },
    {
        "transformers",
        "transformers",
#include "hone/dialects/transformers/keys.yaml.inc"
    },
}};

// `keys` maps each to its default, or is a text of names that have none.
void add_keys(KeyTable& table, const Node& keys, Fate fate, const std::string& reason) {
  for (const Node& key : keys.children) table.keys.push_back({key.key, {fate, reason, key}});
  if (!keys.is_scalar()) return;
  for (const std::string& name : split(trim(keys.text), " "))
    table.keys.push_back({name, {fate, reason}});
}

KeyTable read_table(const Node& source) {
  KeyTable table{source.key, source.find("tolerates_unknown") != nullptr};
  if (const Node* keys = source.find("honoured")) add_keys(table, *keys, Fate::kHonoured, "");
  for (const auto& [name, fate] :
       {std::pair{"idle", Fate::kIdle}, {"unsupported", Fate::kUnsupported}}) {
    if (source.find(name) == nullptr) continue;
    for (const Node& group : source.find(name)->children) add_keys(table, group, fate, group.key);
  }
  return table;
}

std::string table_rows(const KeyTable& table) {
  const std::array<const char*, 3> fates = {"honoured", "no effect", "unsupported"};
  std::string rows;
  for (size_t i = 0; i < table.keys.size();) {
    const KeyFate& first = table.keys[i].second;
    Names names;
    for (; i < table.keys.size() && table.keys[i].second.fate == first.fate &&
           table.keys[i].second.reason == first.reason;
         ++i) {
      names.push_back(table.keys[i].first);
    }
    rows += fmt::format("| {} | {}{}{} | `{}` |\n", rows.empty() ? table.name : "",
                        fates[static_cast<size_t>(first.fate)], first.reason.empty() ? "" : ": ",
                        first.reason, fmt::join(names, "`, `"));
  }
  return rows;
}

}  // namespace

const KeyFate* KeyTable::find(std::string_view key) const {
  const auto found = std::ranges::find(keys, key, &Named<KeyFate>::value_type::first);
  return found == keys.end() ? nullptr : &found->second;
}

const std::vector<KeyTable>& key_tables(std::string_view dialect) {
  static std::mutex mutex;
  static std::map<std::string, std::vector<KeyTable>> read;
  const std::scoped_lock lock(mutex);
  std::vector<KeyTable>& tables = read[std::string(dialect)];
  if (!tables.empty()) return tables;
  const auto* source = std::ranges::find(kTableSources, dialect, &TableSource::dialect);
  const Node all = parse_yaml_value(std::string(source->text),
                                    fmt::format("{}'s default", source->title), "keys");
  std::ranges::transform(all.children, std::back_inserter(tables), read_table);
  return tables;
}

const KeyTable* find_key_table(const std::string& dialect, std::string_view name) {
  const std::vector<KeyTable>& tables =
      key_tables(name == "TrainingArguments" ? "transformers" : dialect);
  const auto found = std::ranges::find(tables, lowercase(name),
                                       [](const KeyTable& table) { return lowercase(table.name); });
  return found == tables.end() ? nullptr : &*found;
}

bool is_empty_value(const Node& node) { return node.children.empty() && node.text.empty(); }

bool is_same_value(const Node& a, const Node& b) {
  if (is_empty_value(a) || is_empty_value(b)) return is_empty_value(a) && is_empty_value(b);
  if (a.form != b.form) return false;
  if (!a.is_scalar()) return std::ranges::equal(a.children, b.children, is_same_value);
  if (a.to_number() && b.to_number()) return a.to_number() == b.to_number();
  if (a.to_bool() && b.to_bool()) return a.to_bool() == b.to_bool();
  return lowercase(a.text) == lowercase(b.text);
}

}  // namespace hone::dialects

std::string hone::dialects::dialect_page() {
  std::string page =
      "# Keys of other systems\n\n"
      "<!-- Written by `hone schema --dialects`. -->\n\n"
      "The fate of the keys of [other trainers](../guides/migrate.md). A "
      "key is "
      "honoured; or has no\neffect here, and `hone plan` lists it; or is unsupported, and is "
      "refused "
      "unless it has its default.\n";
  for (const auto& [dialect, title, text] : dialects::kTableSources) {
    page += fmt::format("\n## {}\n\n| in | fate | keys |\n| --- | --- | --- |\n", title);
    for (const dialects::KeyTable& table : dialects::key_tables(dialect))
      page += dialects::table_rows(table);
  }
  return page;
}
