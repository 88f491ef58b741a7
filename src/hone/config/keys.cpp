#include "hone/config/keys.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/base/strings.h"

namespace hone::config {
namespace {

void collect(Slot structure, const Key& parent, std::vector<const Type*> above,
             std::vector<Key>& keys) {
  if (std::ranges::find(above, structure.type) != above.end()) return;
  above.push_back(structure.type);
  const Fields fields(structure);
  for (const Field& field : fields.all()) {
    Key key{join_keys(parent.path, field.name), field, parent.owner};
    key.field.is_free_on_resume |= parent.field.is_free_on_resume;
    keys.push_back(key);
    Slot inner = field.slot;
    while (inner.type->element != nullptr) {
      if (inner.type->kind == Kind::kNamed) key.path += "[name]";
      if (inner.type->kind == Kind::kList && !key.path.ends_with("[name]")) key.path += "[]";
      key.owner = inner.type->element().make();
      inner = {key.owner.get(), &inner.type->element()};
    }
    if (inner.type->kind == Kind::kStruct) collect(inner, key, above, keys);
  }
}

std::string describe_range(const Rules& rules) {
  Names bounds;
  if (rules.at_least) bounds.push_back(fmt::format("at least {}", *rules.at_least));
  if (rules.above) bounds.push_back(fmt::format("above {}", *rules.above));
  if (rules.below) bounds.push_back(fmt::format("below {}", *rules.below));
  if (rules.at_most) bounds.push_back(fmt::format("at most {}", *rules.at_most));
  return bounds.empty() ? "" : fmt::format(" ({})", fmt::join(bounds, " and "));
}

bool answers_to(const Field& field, const std::string& word) {
  return field.name == word || std::ranges::count(field.other_names, word) > 0;
}

// The paths of the keys that answer to `word`: those inside `prefix` if there are any.
Names paths_of(const std::string& word, std::string_view prefix, std::span<const Key> keys) {
  Names inside;
  Names outside;
  for (const Key& key : keys) {
    if (!answers_to(key.field, word) || key.path.find('[') != std::string::npos) continue;
    (key.path.starts_with(std::string(prefix) + ".") ? inside : outside).push_back(key.path);
  }
  return inside.empty() ? outside : inside;
}

}  // namespace

std::vector<Key> all_keys(const Type& structure) {
  const Key root{.owner = structure.make()};
  std::vector<Key> keys;
  collect({root.owner.get(), &structure}, root, {}, keys);
  return keys;
}

Kind inner_kind(const Type& type) {
  const bool wraps = type.kind == Kind::kOptional || type.kind == Kind::kAuto;
  return wraps ? inner_kind(type.element()) : type.kind;
}

const Field* shorthand_for(const Fields& fields, bool is_list) {
  const Field* fallback = nullptr;
  for (const Field& field : fields.all()) {
    if (!field.is_shorthand) continue;
    if ((inner_kind(*field.slot.type) == Kind::kList) == is_list) return &field;
    if (!is_list) fallback = &field;
  }
  return fallback;
}

std::string describe_type(const Type& type, const Rules& rules) {
  const auto element = [&] { return describe_type(type.element(), rules); };
  const std::shared_ptr<void> sample = type.make();
  switch (type.kind) {
    case Kind::kBool:
      return "`true` or `false`";
    case Kind::kInteger:
      return "a whole number" + describe_range(rules);
    case Kind::kNumber:
      return "a number" + describe_range(rules);
    case Kind::kString:
      return rules.choices.empty() ? "text" : either(rules.choices);
    case Kind::kEnum:
      return either(type.names());
    case Kind::kOptional:
      return element() + " or `null`";
    case Kind::kAuto:
      return element() + " or `auto`";
    case Kind::kList:
      return element() + ", or a list of them";
    case Kind::kArray:
      return fmt::format("a list of {}, each {}", type.size(sample.get()), element());
    case Kind::kNamed:
      return rules.unnamed.empty() ? "a map of names, each to " + element()
                                   : element() + ", or a map of names to those";
    case Kind::kStruct: {
      const Fields fields({sample.get(), &type});
      const Field* lone = shorthand_for(fields, false);
      return lone != nullptr ? fmt::format("a map or its `{}`", lone->name) : "a map";
    }
    case Kind::kJson:
      break;
  }
  return "a map";
}

Names keys_meant(std::string_view word, std::string_view prefix, const Fields& siblings,
                 std::span<const Key> everywhere) {
  std::string plain = lowercase(word);
  std::ranges::replace(plain, '-', '_');
  Names names;
  for (const Field& field : siblings.all()) {
    if (answers_to(field, plain)) return {join_keys(prefix, field.name)};
    names.push_back(field.name);
  }
  if (Names exact = paths_of(plain, prefix, everywhere); !exact.empty()) return exact;
  // Of equally near names the first wins, so siblings come before other sections' keys.
  for (const Key& key : everywhere) {
    if (key.path.find('[') == std::string::npos) names.push_back(key.field.name);
  }
  const auto near = nearest(plain, names);
  if (!near) return {};
  if (siblings.find(*near) != nullptr) return {join_keys(prefix, *near)};
  return paths_of(*near, prefix, everywhere);
}

std::string either(const Names& words) {
  if (words.size() < 2) return fmt::format("`{}`", fmt::join(words, ""));
  return fmt::format("`{}` or `{}`", fmt::join(words.begin(), words.end() - 1, "`, `"),
                     words.back());
}

}  // namespace hone::config
