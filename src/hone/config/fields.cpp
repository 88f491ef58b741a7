#include "hone/config/fields.h"

#include <algorithm>

#include "hone/config/node.h"

namespace hone::config {
namespace {

// The deepest node on the way to `key`, and whether that is the key itself.
std::pair<const Node*, bool> follow(const Node& start, std::string_view key) {
  const Node* node = &start;
  for (const std::string& part : key.empty() ? Names{} : split(key, ".")) {
    const Node* child = node->find(part);
    if (child == nullptr) return {node, false};
    node = child;
  }
  return {node, true};
}

}  // namespace

Field& Field::at_least(double bound) {
  rules.at_least = bound;
  return *this;
}

Field& Field::above(double bound) {
  rules.above = bound;
  return *this;
}

Field& Field::below(double bound) {
  rules.below = bound;
  return *this;
}

Field& Field::at_most(double bound) {
  rules.at_most = bound;
  return *this;
}

Field& Field::choices(Names words) {
  rules.choices = std::move(words);
  return *this;
}

Field& Field::instead(const Names& words, const std::string& advice) {
  for (const std::string& word : words) rules.advice.emplace_back(word, advice);
  return *this;
}

Field& Field::path() {
  rules.path = true;
  return *this;
}

Field& Field::unnamed(std::string key) {
  rules.unnamed = std::move(key);
  return *this;
}

Field& Field::required() {
  is_required = true;
  return *this;
}

Field& Field::shorthand() {
  is_shorthand = true;
  return *this;
}

Field& Field::only_if(bool holds, std::string when) {
  applies = holds;
  condition = std::move(when);
  return *this;
}

Field& Field::known_as(Names names) {
  other_names = std::move(names);
  return *this;
}

Field& Field::free_on_resume() {
  is_free_on_resume = true;
  return *this;
}

Field& Field::default_varies() {
  has_fixed_default = false;
  return *this;
}

Fields::Fields(Slot structure) { structure.type->describe(structure.value, *this); }

Field& Fields::add(std::string_view name, Slot slot, std::string_view help) {
  return fields_.emplace_back(Field{std::string(name), slot, std::string(help)});
}

void Fields::refuse(std::string name, std::string reason) {
  refused_.emplace_back(std::move(name), std::move(reason));
}

const Field* Fields::find(std::string_view name) const {
  const auto field = std::ranges::find(fields_, name, &Field::name);
  return field == fields_.end() ? nullptr : &*field;
}

bool Written::has(std::string_view key) const { return strength(key) >= 0; }

int Written::strength(std::string_view key) const {
  const auto [node, found] = follow(node_, key);
  return found && !node->is_null() ? node->strength : -1;
}

void Written::refuse(std::string_view key, std::string_view problem) const {
  follow(node_, key).first->refuse(join_keys(prefix_, key), problem);
}

}  // namespace hone::config
