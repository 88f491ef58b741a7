// The filters of lists and dicts.
#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "hone/base/error.h"
#include "hone/text/jinja/builtins.h"
#include "hone/text/jinja/limits.h"
#include "hone/text/jinja/operators.h"
#include "hone/text/jinja/printing.h"
#include "hone/text/jinja/strings.h"

namespace hone::text::jinja {
namespace {

Items items_of(const Value& value) {
  const auto list = value.iterate();
  spend(4 * sizeof(Value) * list->items.size());  // For the copy and what is done with each item.
  return list->items;
}

// Follows a path such as "function.arguments.0", if one is given.
Value follow(Value item, const Value& path) {
  if (path.is_absent()) return item;
  if (!path.is<Text>()) return get_item(item, path);
  for (const std::string_view step : split(path.text(), ".", -1)) {
    int64_t index = -1;
    const char* end = std::from_chars(step.data(), step.data() + step.size(), index).ptr;
    const bool numeric = end == step.data() + step.size() && index >= 0;
    item = get_item(item, numeric ? Value(index) : path.part(step));
  }
  return item;
}

// Each item after the key by which it is compared.
Entries with_keys(const Value& value, const Value& path, const Value& case_sensitive) {
  Entries entries;
  for (Value& item : items_of(value)) {
    Value key = follow(item, path);
    if (key.is<Text>() && !case_sensitive.truthy())
      key = Value(change_case(key.text(), Case::kLower));
    entries.emplace_back(std::move(key), std::move(item));
  }
  return entries;
}

Value without_keys(const Entries& entries, ListKind kind) {
  Items items;
  for (const auto& [key, item] : entries) items.push_back(item);
  return Value::list(std::move(items), kind);
}

Value sorted(Entries entries, bool descending) {
  std::ranges::stable_sort(entries, [&](const auto& left, const auto& right) {
    return descending ? less(right.first, left.first) : less(left.first, right.first);
  });
  return without_keys(entries, ListKind::kList);
}

// The call that `arguments` names at `index`, with the arguments after that name.
Arguments inner_call(const Arguments& arguments, size_t index) {
  const Items& all = arguments.positional;
  if (index >= all.size()) throw InputError("`{}` needs another argument", arguments.callee);
  return {all[index].text(), Items(all.begin() + static_cast<ptrdiff_t>(index) + 1, all.end()),
          arguments.named};
}

Value length_filter(const Value& value, const Arguments& arguments) {
  arguments.bind();
  return Value(value.length());
}

Value list_filter(const Value& value, const Arguments& arguments) {
  arguments.bind();
  return Value::list(value.iterate()->items);
}

Value end_filter(const Value& value, const Arguments& arguments) {
  arguments.bind();
  const auto list = value.iterate();
  if (list->items.empty()) return {};
  return arguments.callee == "first" ? list->items.front() : list->items.back();
}

Value reverse_filter(const Value& value, const Arguments& arguments) {
  arguments.bind();
  if (value.is<Text>()) return slice(value, {}, {}, Value(int64_t{-1}));
  const auto list = value.iterate();
  // Jinja has to make a list of a generator to turn it round.
  return Value::list(Items(list->items.rbegin(), list->items.rend()),
                     list->kind == ListKind::kGenerator ? ListKind::kList : ListKind::kGenerator);
}

Value items_filter(const Value& value, const Arguments& arguments) {
  const Value pairs = value.is<Undefined>() ? value : call_method(value, arguments);
  return Value::list(pairs.iterate()->items, ListKind::kGenerator);
}

Value join_filter(const Value& value, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind("d", "attribute");
  Items items = items_of(value);
  for (Value& item : items) item = to_text(follow(item, path));
  return call_method(to_text(separator), {"join", {Value::list(std::move(items))}});
}

Value map_filter(const Value& value, const Arguments& arguments) {
  Items items = value.truthy() ? items_of(value) : Items();
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind("attribute", "default");
    for (Value& item : items) {
      item = follow(item, path);
      if (item.is<Undefined>() && !fallback.is_absent()) item = fallback;
    }
  } else {
    const Arguments filter = inner_call(arguments, 0);
    // map("map", "map", ...) recurses once for each of its arguments.
    check_depth(static_cast<int>(filter.positional.size()), kMaxNesting);
    for (Value& item : items) item = apply_filter(item, filter);
  }
  return Value::list(std::move(items), ListKind::kGenerator);
}

// select, reject, selectattr and rejectattr.
Value choose_filter(const Value& value, const Arguments& arguments) {
  const bool wanted = arguments.callee.starts_with("select");
  const size_t paths = arguments.callee.ends_with("attr") ? 1 : 0;
  if (arguments.positional.size() < paths) throw InputError("`{}` needs a key", arguments.callee);
  const Value path = paths > 0 ? arguments.positional[0] : Value();
  const bool has_test = arguments.positional.size() > paths;
  const Arguments test = has_test ? inner_call(arguments, paths) : Arguments{};
  Items items = value.truthy() ? items_of(value) : Items();
  std::erase_if(items, [&](const Value& item) {
    const Value subject = follow(item, path);
    return (has_test ? apply_test(subject, test) : subject.truthy()) != wanted;
  });
  return Value::list(std::move(items), ListKind::kGenerator);
}

Value sort_filter(const Value& value, const Arguments& arguments) {
  const auto [descending, exact, path] = arguments.bind("reverse", "case_sensitive", "attribute");
  return sorted(with_keys(value, path, exact), descending.truthy());
}

Value dictsort_filter(const Value& value, const Arguments& arguments) {
  const auto [exact, by, descending] = arguments.bind("case_sensitive", "by", "reverse");
  const Value column(int64_t{equal(by, Value::borrow("value")) ? 1 : 0});
  return sorted(with_keys(call_method(value, {"items"}), column, exact), descending.truthy());
}

Value unique_filter(const Value& value, const Arguments& arguments) {
  const auto [exact, path] = arguments.bind("case_sensitive", "attribute");
  Entries firsts;
  for (auto& entry : with_keys(value, path, exact)) {
    if (find_entry(firsts, entry.first) == nullptr) firsts.push_back(std::move(entry));
  }
  return without_keys(firsts, ListKind::kGenerator);
}

Value extreme_filter(const Value& value, const Arguments& arguments) {
  const auto [exact, path] = arguments.bind("case_sensitive", "attribute");
  return end_filter(sorted(with_keys(value, path, exact), arguments.callee == "max"), {"first"});
}

Value sum_filter(const Value& value, const Arguments& arguments) {
  const auto [path, start] = arguments.bind("attribute", "start");
  Value sum = start.is<Undefined>() ? Value(int64_t{0}) : start;
  for (const Value& item : items_of(value)) sum = calculate("+", sum, follow(item, path));
  return sum;
}

const std::unordered_map<std::string_view, Builtin> kSequenceFilters = {
    {"count", length_filter},      {"dictsort", dictsort_filter}, {"first", end_filter},
    {"items", items_filter},       {"join", join_filter},         {"last", end_filter},
    {"length", length_filter},     {"list", list_filter},         {"map", map_filter},
    {"max", extreme_filter},       {"min", extreme_filter},       {"reject", choose_filter},
    {"rejectattr", choose_filter}, {"reverse", reverse_filter},   {"select", choose_filter},
    {"selectattr", choose_filter}, {"sort", sort_filter},         {"sum", sum_filter},
    {"unique", unique_filter}};

}  // namespace

Builtin find_sequence_filter(std::string_view name) {
  const auto found = kSequenceFilters.find(name);
  return found != kSequenceFilters.end() ? found->second : nullptr;
}

}  // namespace hone::text::jinja
