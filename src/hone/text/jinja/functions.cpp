#include <algorithm>
#include <charconv>

#include "hone/base/error.h"
#include "hone/text/jinja/builtins.h"
#include "hone/text/jinja/limits.h"
#include "hone/text/jinja/printing.h"
#include "hone/text/jinja/strings.h"
#include "hone/text/unicode.h"

namespace hone::text::jinja {
namespace {

constexpr size_t kMaxRange = 100'000;  // As in Jinja's sandbox.

Value range(const Arguments& arguments) {
  const auto [first, second, third] = arguments.bind("", "", "");
  const bool from_zero = arguments.positional.size() < 2;
  const int64_t stop = (from_zero ? first : second).integer();
  const int64_t step = arguments.positional.size() < 3 ? 1 : third.integer();
  if (step == 0) throw InputError("a range's step is zero");
  Items items;
  for (int64_t i = from_zero ? 0 : first.integer(); step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRange) throw InputError("a range has more than {} items", kMaxRange);
    items.emplace_back(i);
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::list(std::move(items), ListKind::kView);
}

Value format_time(std::string_view format, std::time_t now) {
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 1024> buffer{};
  spend(buffer.size() + format.size());
  // The leading mark tells an empty result from one that does not fit.
  const std::string marked = std::string("|").append(format);
  const size_t size = std::strftime(buffer.data(), buffer.size(), marked.c_str(), &local);
  if (size == 0) throw InputError("the date is longer than {} bytes", buffer.size());
  return Value(repair_utf8({buffer.data() + 1, size - 1}));
}

const Value& field_value(std::string_view field, const Arguments& arguments, size_t& next) {
  size_t index = next;
  const auto parsed = std::from_chars(field.data(), field.data() + field.size(), index);
  if (field.empty()) ++next;
  if (parsed.ptr == field.data() + field.size() && index < arguments.positional.size()) {
    return arguments.positional[index];
  }
  if (const Value* named = find_entry(arguments.named, Value::borrow(field))) return *named;
  throw InputError("the format field `{{{:.40}}}` has no value or is not supported", field);
}

}  // namespace

void Arguments::bind_into(std::span<const std::string_view> names, std::span<Value> values) const {
  if (positional.size() > names.size()) {
    throw InputError("`{}` is given {} arguments, but at most {} are supported", callee,
                     positional.size(), names.size());
  }
  std::ranges::copy(positional, values.begin());
  for (const auto& [name, value] : named) {
    spend(sizeof(Value) * names.size());
    const size_t index = std::ranges::find(names, name.text()) - names.begin();
    if (index == names.size() || index < positional.size()) {
      throw InputError("`{}` does not take the argument `{}` here", callee, name.text());
    }
    values[index] = value;
  }
}

bool is_function(std::string_view name) {
  return name == "raise_exception" || name == "strftime_now" || name == "range" ||
         name == "namespace" || name == "dict";
}

Value call_function(const Arguments& arguments, std::time_t now) {
  if (arguments.callee == "range") return range(arguments);
  if (arguments.callee == "dict") return Value::dict(collect_entries(arguments));
  if (arguments.callee == "strftime_now")
    return format_time(arguments.bind("format")[0].text(), now);
  if (arguments.callee == "raise_exception") {
    throw InputError("rejects this chat: {:.500}", to_text(arguments.bind("message")[0]).text());
  }
  throw InputError("calling the method `{}` apart from its value is not supported",
                   arguments.callee);
}

Entries collect_entries(const Arguments& arguments) {
  Entries entries;
  for (const Value& source : arguments.positional) {
    if (source.as_dict() == nullptr) source.refuse_as("a dict");
    for (const auto& [key, value] : source.as_dict()->entries) set_entry(entries, key, value);
  }
  for (const auto& [key, value] : arguments.named) set_entry(entries, key, value);
  spend(2 * sizeof(Value) * (entries.size() + 1));
  return entries;
}

Value format_with_percent(std::string_view format, const Items& values) {
  std::string text;
  size_t next = 0;
  for (size_t at = 0; (at = search(format, "%")) != std::string_view::npos;) {
    append(text, format.substr(0, at));
    const std::string_view field = format.substr(at, 2);
    format.remove_prefix(at + field.size());
    if (field == "%%") {
      print(text, Value::borrow("%"));
    } else if (field != "%s" && field != "%d") {
      throw InputError("a format field other than %s and %d is not supported");
    } else if (next++ < values.size()) {
      print(text, field == "%d" ? Value(values[next - 1].integer()) : values[next - 1]);
    }
  }
  if (next != values.size()) {
    throw InputError("the format has {} fields but {} values", next, values.size());
  }
  return Value(text.append(format));
}

Value format_with_braces(std::string_view format, const Arguments& arguments) {
  spend(8 * format.size());
  std::string text;
  size_t next = 0;
  for (size_t at = 0; at < format.size(); ++at) {
    if (!is_one_of(format[at], "{}")) {
      text += format[at];
    } else if (at + 1 < format.size() && format[at + 1] == format[at]) {
      text += format[at++];
    } else {
      const size_t end = format.find('}', at);
      if (end == at || end == std::string_view::npos) throw InputError("a format has a lone brace");
      print(text, field_value(format.substr(at + 1, end - at - 1), arguments, next));
      at = end;
    }
  }
  return Value(std::move(text));
}

}  // namespace hone::text::jinja
