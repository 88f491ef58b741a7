// What follows `is`, which Jinja calls tests.
#include <unordered_map>

#include "hone/base/error.h"
#include "hone/text/jinja/builtins.h"
#include "hone/text/jinja/operators.h"

namespace hone::text::jinja {
namespace {

bool is_iterable(const Value& v) {
  return v.is<Text>() || v.is<Undefined>() || v.as_list() != nullptr || v.as_dict() != nullptr;
}

bool has_items(const Value& v) {
  return is_iterable(v) && (v.as_list() == nullptr || v.as_list()->kind != ListKind::kGenerator);
}

bool leaves(const Value& value, const Value& divisor, int64_t rest) {
  return equal(calculate("%", value, divisor), Value(rest));
}

const std::unordered_map<std::string_view, bool (*)(const Value&)> kProperties = {
    {"boolean", [](const Value& v) { return v.is<bool>(); }},
    {"callable", [](const Value& v) { return v.is<Callable>() || v.is<Undefined>(); }},
    {"defined", [](const Value& v) { return !v.is<Undefined>(); }},
    {"even", [](const Value& v) { return leaves(v, Value(int64_t{2}), 0); }},
    {"false", [](const Value& v) { return v.is<bool>() && !v.truthy(); }},
    {"float", [](const Value& v) { return v.is<double>(); }},
    {"integer", [](const Value& v) { return v.is<int64_t>(); }},
    {"iterable", is_iterable},
    {"mapping", [](const Value& v) { return v.as_dict() != nullptr; }},
    {"none", [](const Value& v) { return v.is<None>(); }},
    {"number", [](const Value& v) { return v.is_number(); }},
    {"odd", [](const Value& v) { return leaves(v, Value(int64_t{2}), 1); }},
    {"sequence", has_items},
    {"string", [](const Value& v) { return v.is<Text>(); }},
    {"true", [](const Value& v) { return v.is<bool>() && v.truthy(); }},
    {"undefined", [](const Value& v) { return v.is<Undefined>(); }}};

const std::unordered_map<std::string_view, std::string_view> kComparisons = {
    {"==", "=="}, {"eq", "=="}, {"equalto", "=="},    {"!=", "!="}, {"ne", "!="}, {"in", "in"},
    {"<", "<"},   {"lt", "<"},  {"lessthan", "<"},    {"<=", "<="}, {"le", "<="}, {">=", ">="},
    {">", ">"},   {"gt", ">"},  {"greaterthan", ">"}, {"ge", ">="}};

}  // namespace

bool apply_test(const Value& value, const Arguments& arguments) {
  const std::string_view name = arguments.callee;
  if (const auto property = kProperties.find(name); property != kProperties.end()) {
    arguments.bind();
    return property->second(value);
  }
  const Value other = arguments.bind("")[0];
  if (kComparisons.contains(name)) return compare(kComparisons.at(name), value, other);
  if (name == "divisibleby") return leaves(value, other, 0);
  if (name == "sameas" && other.is<None>()) return value.is<None>();
  if (name == "sameas" && other.is<bool>()) return value.is<bool>() && equal(value, other);
  throw InputError("the test `{:.80}` is not supported", name);
}

}  // namespace hone::text::jinja
