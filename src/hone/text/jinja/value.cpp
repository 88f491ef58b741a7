#include "hone/text/jinja/value.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

#include "hone/base/error.h"
#include "hone/text/jinja/limits.h"
#include "hone/text/unicode.h"

namespace hone::text::jinja {
namespace {

void include(Extent& whole, const Value& value) {
  Extent part;
  if (const auto* text = value.get<Text>()) part.bytes = text->view.size();
  if (const auto* loop = value.get<Loop>()) part = loop->list->extent;
  if (const List* list = value.as_list()) part = list->extent;
  if (const Dict* dict = value.as_dict()) part = dict->extent;
  whole.bytes += sizeof(Value) + part.bytes;
  whole.depth = std::max(whole.depth, part.depth + 1);
  spend(sizeof(Value));
  check_size(whole.bytes);
  check_depth(whole.depth, kMaxNesting);
}

Value checked_text(std::string_view text) {
  check_utf8(text);
  return Value::borrow(text);
}

bool equal_dicts(const Entries& left, const Entries& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& entry) {
           const Value* other = find_entry(right, entry.first);
           return other != nullptr && equal(entry.second, *other);
         });
}

}  // namespace

Value::Value(std::string text) {
  check_size(text.size());
  spend(text.size() + sizeof(Value));
  auto owner = std::make_shared<const std::string>(std::move(text));
  data_ = Text{*owner, owner};
}

Value Value::list(Items items, ListKind kind) {
  Extent extent;
  for (const Value& item : items) include(extent, item);
  return Value(std::make_shared<const List>(List{std::move(items), kind, extent}));
}

Value Value::dict(Entries entries, int64_t tag) {
  Extent extent;
  for (const auto& [key, value] : entries) {
    include(extent, key);
    include(extent, value);
  }
  return Value(std::make_shared<const Dict>(Dict{std::move(entries), tag, extent}));
}

Value Value::from_json(const Json& json, int64_t tag) {
  if (json.is_string()) return checked_text(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value(json.get<bool>());
  if (json.is_number_float()) return Value(json.get<double>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > std::numeric_limits<int64_t>::max()) {
    throw InputError("the number {} is too large; write it as a string", json.get<uint64_t>());
  }
  if (json.is_number()) return Value(json.get<int64_t>());
  if (json.is_array()) {
    Items items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(from_json(item));
    return list(std::move(items));
  }
  if (!json.is_object()) return Value(None{});
  Entries entries;
  entries.reserve(json.size());
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    entries.emplace_back(checked_text(key), from_json(value));
  }
  return dict(std::move(entries), tag);
}

const List* Value::as_list() const {
  const auto* list = get<std::shared_ptr<const List>>();
  return list != nullptr ? list->get() : nullptr;
}

const Dict* Value::as_dict() const {
  const auto* dict = get<std::shared_ptr<const Dict>>();
  return dict != nullptr ? dict->get() : nullptr;
}

std::string_view Value::text() const {
  if (!is<Text>()) refuse_as("a string");
  return get<Text>()->view;
}

int64_t Value::integer() const {
  if (is<bool>()) return *get<bool>() ? 1 : 0;
  if (!is<int64_t>()) refuse_as("a whole number");
  return *get<int64_t>();
}

double Value::number() const {
  if (!is_number()) refuse_as("a number");
  return is<double>() ? *get<double>() : static_cast<double>(integer());
}

int64_t Value::length() const {
  if (is<Undefined>()) return 0;
  if (const Dict* dict = as_dict()) return std::ssize(dict->entries);
  if (const List* list = as_list(); list != nullptr && list->kind != ListKind::kGenerator) {
    return std::ssize(list->items);
  }
  if (!is<Text>()) refuse_as("a string, list or dict");
  spend(text().size());
  return std::ranges::count_if(text(), starts_character);
}

std::shared_ptr<const List> Value::iterate() const {
  if (const auto* list = get<std::shared_ptr<const List>>()) return *list;
  Items items;
  if (const Dict* dict = as_dict()) {
    for (const auto& [key, value] : dict->entries) items.push_back(key);
  } else if (is<Text>()) {
    check_size(sizeof(Value), length());
    for (size_t at = 0; at < text().size();) {
      const size_t start = at;
      next_character(text(), at);
      items.push_back(part(text().substr(start, at - start)));
    }
  } else if (!is<Undefined>()) {
    refuse_as("a list");
  }
  return list(std::move(items)).iterate();
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is<Text>()) return !text().empty();
  if (const Dict* dict = as_dict()) return !dict->entries.empty();
  if (const List* list = as_list()) {
    return list->kind == ListKind::kGenerator || !list->items.empty();
  }
  return !is_absent();
}

std::string Value::describe() const {
  if (const auto* undefined = get<Undefined>()) {
    return undefined->name.empty() ? "an undefined value"
                                   : fmt::format("the undefined `{:.80}`", undefined->name);
  }
  if (const auto* callable = get<Callable>()) {
    return fmt::format("the function `{:.80}`", callable->name);
  }
  if (const List* list = as_list()) {
    if (list->kind == ListKind::kList) return "a list";
    return list->kind == ListKind::kTuple ? "a tuple" : "a sequence that lacks `|list`";
  }
  if (is<None>()) return "none";
  if (is<bool>()) return "a boolean";
  if (is_number()) return "a number";
  if (is<Text>()) return "a string";
  if (is<Loop>()) return "`loop`";
  return is<Namespace>() ? "a namespace" : "a dict";
}

void Value::refuse_as(std::string_view needed) const {
  throw InputError("{} is used where {} is needed", describe(), needed);
}

bool equal(const Value& left, const Value& right) {
  spend(sizeof(Value));
  if (left.is<Text>() && right.is<Text>()) {
    if (left.text().size() != right.text().size()) return false;
    spend(left.text().size());
    return left.text() == right.text();
  }
  if (left.is_integer() && right.is_integer()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.as_list() != nullptr && right.as_list() != nullptr) {
    return left.as_list()->kind == right.as_list()->kind &&
           std::ranges::equal(left.as_list()->items, right.as_list()->items, equal);
  }
  if (left.as_dict() != nullptr && right.as_dict() != nullptr) {
    return equal_dicts(left.as_dict()->entries, right.as_dict()->entries);
  }
  if (left.is<Namespace>() && right.is<Namespace>()) {
    return left.get<Namespace>()->entries == right.get<Namespace>()->entries;
  }
  return (left.is<None>() && right.is<None>()) || (left.is<Undefined>() && right.is<Undefined>());
}

const Value* find_entry(const Entries& entries, const Value& key) {
  for (const auto& [other, value] : entries) {
    if (equal(key, other)) return &value;
  }
  return nullptr;
}

void set_entry(Entries& entries, Value key, Value value) {
  for (auto& entry : entries) {
    if (equal(key, entry.first)) {
      entry.second = std::move(value);
      return;
    }
  }
  entries.emplace_back(std::move(key), std::move(value));
}

}  // namespace hone::text::jinja
