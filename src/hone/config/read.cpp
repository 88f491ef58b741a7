#include <fmt/format.h>

#include <algorithm>

#include "hone/base/strings.h"
#include "hone/config/convert.h"
#include "hone/config/keys.h"
#include "hone/config/text_file.h"

namespace hone::config {
namespace {

// A key's declaration and its full name.
struct Place {
  std::string path;
  const Type* declared;
  const Rules* rules;

  Place item(const std::string& suffix, const Type& type) const {
    return {path + suffix, &type, rules};
  }
};

[[noreturn]] void refuse_value(const Node& node, const Place& place, std::string_view hint = "") {
  std::string found = node.is_null() ? "no value" : "a map";
  if (node.is_list()) found = fmt::format("a list of {}", node.children.size());
  if (node.is_scalar()) found = fmt::format("`{:.60}`", node.text);
  node.refuse(place.path, fmt::format("got {}, but it must be {}{}", found,
                                      describe_type(*place.declared, *place.rules), hint));
}

template <class T>
T in_range(std::optional<T> value, const Node& node, const Place& place) {
  const Rules& rules = *place.rules;
  if (!value) {
    const bool comma = node.text.find(',') != std::string::npos;
    refuse_value(node, place, comma ? "; write numbers without commas, as in 0.5 or 1000" : "");
  }
  const auto number = static_cast<double>(*value);
  if ((rules.at_least && number < *rules.at_least) || (rules.above && number <= *rules.above) ||
      (rules.below && number >= *rules.below) || (rules.at_most && number > *rules.at_most)) {
    refuse_value(node, place);
  }
  return *value;
}

size_t choose(const Names& choices, const Node& node, const Place& place) {
  const std::string word = lowercase(node.text);
  const auto choice = std::ranges::find(choices, word, lowercase);
  if (choice != choices.end()) return choice - choices.begin();
  for (const auto& [known, advice] : place.rules->advice) {
    if (known == word)
      node.refuse(place.path,
                  fmt::format("got `{}`, but {}", word, fmt::format(fmt::runtime(advice), word)));
  }
  // By its letters, `gpu` is nearest to the one device that it does not mean.
  if (word == "gpu" && std::ranges::count(choices, "cuda") > 0)
    refuse_value(node, place, "; did you mean `cuda`?");
  const auto near = node.is_scalar() ? nearest(word, choices) : std::nullopt;
  refuse_value(node, place, near ? fmt::format("; did you mean `{}`?", *near) : "");
}

std::string read_string(const Node& node, const Place& place) {
  const Rules& rules = *place.rules;
  if (!rules.choices.empty()) return rules.choices[choose(rules.choices, node, place)];
  if (!node.is_scalar()) refuse_value(node, place);
  if (!rules.path) return node.text;
  if (node.text.empty()) node.refuse(place.path, "the text is empty; give a path");
  return expand_home(node.text);
}

Node map_at(const Node& node) {
  return {.form = Node::Form::kMap, .origin = node.origin, .strength = node.strength};
}

// The struct's keys as a map, whichever way they were written.
Node spell_out(const Fields& fields, const Node& node, const Place& place) {
  if (node.is_null()) return map_at(node);
  Node map = node.is_map() ? node : map_at(node);
  if (node.is_map() && node.replaced.empty()) return map;
  const Node& lone = node.is_map() ? node.replaced[0] : node;
  const Field* field = shorthand_for(fields, lone.is_list());
  if (field == nullptr) {
    const std::string first = fields.all().empty() ? "key" : fields.all()[0].name;
    refuse_value(lone, place, fmt::format(", as in {{{}: ...}}", first));
  }
  if (map.find(field->name) == nullptr) map.add(field->name, lone);
  return map;
}

class Reader {
 public:
  explicit Reader(const Type& root) : root_(root) {}

  void read(Slot slot, const Node& node, const Place& place) const {
    const Type& type = *slot.type;
    switch (type.kind) {
      case Kind::kBool:
        slot.as<bool>() = in_range(node.to_bool(), node, place);
        break;
      case Kind::kInteger:
        slot.as<int64_t>() = in_range(node.to_integer(), node, place);
        break;
      case Kind::kNumber:
        slot.as<double>() = in_range(node.to_number(), node, place);
        break;
      case Kind::kString:
        slot.as<std::string>() = read_string(node, place);
        break;
      case Kind::kEnum:
        type.choose(slot.value, choose(type.names(), node, place));
        break;
      case Kind::kJson:
        if (!node.is_map()) refuse_value(node, place);
        slot.as<RawJson>() = {json_text_of(node), node.origin};
        break;
      case Kind::kOptional:
      case Kind::kAuto: {
        const bool empty =
            node.is_null() || (type.kind == Kind::kAuto && lowercase(node.text) == "auto");
        type.resize(slot.value, empty ? 0 : 1);
        if (!empty) read(slot[0], node, place);
        break;
      }
      case Kind::kList:
      case Kind::kArray:
        read_list(slot, node, place);
        break;
      case Kind::kNamed:
        read_named(slot, node, place);
        break;
      case Kind::kStruct:
        read_struct(slot, node, place);
        break;
    }
  }

 private:
  void read_list(Slot slot, const Node& node, const Place& place) const {
    if (slot.type->kind == Kind::kArray) {
      if (!node.is_list() || node.children.size() != slot.size()) refuse_value(node, place);
    } else if (node.is_list() || node.is_null()) {
      slot.type->resize(slot.value, node.children.size());
    } else {
      slot.type->resize(slot.value, 1);
      read(slot[0], node, place);
      return;
    }
    for (size_t i = 0; i < node.children.size(); ++i) {
      read(slot[i], node.children[i], place.item(fmt::format("[{}]", i), slot.type->element()));
    }
  }

  void read_named(Slot slot, const Node& node, const Place& place) const {
    Node map = node;
    if (!node.is_map()) {
      map = map_at(node);
      if (node.is_scalar() || !node.children.empty()) {
        if (place.rules->unnamed.empty()) refuse_value(node, place);
        map.add(place.rules->unnamed, node);
      }
    }
    // A stronger layer removes an entry by setting it to null.
    std::erase_if(map.children, [](const Node& entry) { return entry.is_null(); });
    slot.type->resize(slot.value, map.children.size());
    for (size_t i = 0; i < map.children.size(); ++i) {
      const Node& entry = map.children[i];
      slot.type->name_at(slot.value, i) = entry.key;
      read(slot[i], entry, node.is_map() ? place.item("." + entry.key, *slot[i].type) : place);
    }
  }

  void read_struct(Slot slot, const Node& node, const Place& place) const {
    // A struct that can be one lone value is replaced whole, as a lone value would be.
    if (!node.is_null() && shorthand_for(Fields(slot), false) != nullptr) {
      slot.type->reset(slot.value);
    }
    const Fields fields(slot);
    const Node map = spell_out(fields, node, place);
    read_undeclared(fields, map, place.path);
    for (const Field& field : fields.all()) {
      const Node* child = map.find(field.name);
      if (child != nullptr && !child->is_null()) read_field(field, *child, place.path);
    }
    // Only now is it known which keys apply.
    const Fields decided(slot);
    for (const Field& field : decided.all()) settle_field(field, map, place.path);
    if (slot.type->check != nullptr) slot.type->check(slot.value, Written(map, place.path));
  }

  void read_field(const Field& field, const Node& node, const std::string& prefix) const {
    read(field.slot, node, {join_keys(prefix, field.name), field.slot.type, &field.rules});
  }

  void settle_field(const Field& field, const Node& map, const std::string& prefix) const {
    const Node* child = map.find(field.name);
    const std::string path = join_keys(prefix, field.name);
    if (child != nullptr && !child->is_null()) {
      if (field.applies) return;
      child->refuse(
          path, fmt::format("applies only when {}; remove it or set it to null", field.condition));
    }
    if (!field.applies) return;
    if (field.is_required) {
      map.refuse(path, "missing; set it to " + describe_type(*field.slot.type, field.rules));
    }
    if (child != nullptr) {
      read_field(field, *child, prefix);
    } else if (field.slot.type->kind == Kind::kStruct) {
      read_field(field, {.origin = map.origin}, prefix);  // Its rules hold for its defaults too.
    }
  }

  void read_undeclared(const Fields& fields, const Node& map, const std::string& prefix) const {
    Node others = map_at(map);
    for (const Node& child : map.children) {
      if (fields.find(child.key) != nullptr) continue;
      const auto refused =
          std::ranges::find(fields.refused(), child.key, &Named<std::string>::value_type::first);
      if (refused != fields.refused().end()) {
        if (!child.is_null()) child.refuse(join_keys(prefix, child.key), refused->second);
      } else if (fields.others() != nullptr) {
        others.children.push_back(child);
      } else {
        child.refuse(join_keys(prefix, child.key), "unknown key; " + advice(fields, child, prefix));
      }
    }
    if (fields.others() != nullptr) *fields.others() = {json_text_of(others), map.origin};
  }

  std::string advice(const Fields& fields, const Node& child, const std::string& prefix) const {
    if (const Names parts = split(child.key, "."); parts.size() > 1 && fields.find(parts[0])) {
      return fmt::format("in a file, nest it: `{}: {{{}: ...}}`", parts[0], parts[1]);
    }
    if (child.key.find_first_of(":=") != std::string::npos) {
      return "write `key: value`, with a colon and a space";
    }
    if (child.key == "gradient_accumulation_steps" || child.key == "per_device_train_batch_size") {
      return "set `data.batch_size` to the rows of a whole step: the batch of a device, times the "
             "accumulation steps, times the devices";
    }
    const Names meant = keys_meant(child.key, prefix, fields, all_keys(root_));
    if (!meant.empty()) return fmt::format("did you mean {}?", either(meant));
    Names names;
    for (const Field& field : fields.all()) {
      if (field.applies) names.push_back(field.name);
    }
    return names.empty() ? "there are no keys here" : "use " + either(names);
  }

  const Type& root_;
};

}  // namespace

void read_into(Slot structure, const Node& node, const std::string& prefix) {
  const Rules none;
  Reader(*structure.type).read(structure, node, {prefix, structure.type, &none});
}

void parse_into(Slot structure, const RawJson& options, std::string_view prefix) {
  read_into(structure, parse_json_node(options.text, options.origin), std::string(prefix));
}

}  // namespace hone::config
