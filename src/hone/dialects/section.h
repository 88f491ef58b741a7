#pragma once

#include "hone/dialects/key_table.h"
#include "hone/dialects/translation.h"

namespace hone::dialects {

// One map of a foreign config, read through its table. Making it settles every key's fate: it
// lists the idle ones, and refuses those that are unsupported or unknown.
class Section {
 public:
  // `path` starts each key's name in messages, and so ends in a dot.
  Section(Translation& translation, Node map, std::string path, std::string_view table);

  Translation& translation() const { return *translation_; }
  std::string name_of(std::string_view key) const { return fmt::format("{}{}", path_, key); }
  const std::string& origin() const { return map_.origin; }

  // As written, or else the source's default.
  const Node& get(std::string_view key) const;
  bool has(std::string_view key) const { return !is_empty_value(get(key)); }
  bool is_usual(std::string_view key) const;

  int64_t integer(std::string_view key, int64_t least = 0) const;
  double number(std::string_view key, double least = 0) const;
  bool flag(std::string_view key) const;
  std::string text(std::string_view key) const;
  // In small letters.
  std::string word(std::string_view key, const Names& choices) const;
  // A lone value is a list of one.
  std::vector<Node> items(std::string_view key) const;
  Names texts(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;

  Section section(std::string_view key, std::string_view table) const;

  // For an honoured key that has no effect in this config.
  void list_idle(std::string_view key, const std::string& reason) const;
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const;

 private:
  void settle_unknown(const Node& key) const;

  Translation* translation_;
  Node map_;
  std::string path_;
  const KeyTable* table_;
};

// `{Name: {options}}`, as a list of classes has them.
struct NamedClass {
  std::string name;
  Node options;
  std::string path;

  // What stands in a map or a list of them.
  static std::vector<NamedClass> all_in(const Node& node, const std::string& path);
  // Read through the table "GROUP Name", whatever the case. Without one it is refused.
  Section open(Translation& translation, const std::string& group) const;
};

}  // namespace hone::dialects
