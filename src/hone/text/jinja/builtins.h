#pragma once

#include <array>
#include <ctime>
#include <span>
#include <string_view>

#include "hone/text/jinja/value.h"

// The filters, tests, methods and functions that a template can call. None reaches outside it.
namespace hone::text::jinja {

struct Arguments {
  std::string_view callee;
  Items positional{};
  Entries named{};

  // The arguments in the order of `names`, undefined where one is not given.
  template <class... Names>
  std::array<Value, sizeof...(Names)> bind(const Names&... names) const {
    std::array<Value, sizeof...(Names)> values;
    bind_into(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }

  void bind_into(std::span<const std::string_view> names, std::span<Value> values) const;
};

using Builtin = Value (*)(const Value& self, const Arguments& arguments);

// Each calls `arguments.callee`; a name that is not supported is an InputError.
Value apply_filter(const Value& value, const Arguments& arguments);
bool apply_test(const Value& value, const Arguments& arguments);
Value call_method(const Value& object, const Arguments& arguments);
Value call_function(const Arguments& arguments, std::time_t now);

// Null if there is none of this name.
Builtin find_sequence_filter(std::string_view name);
bool has_method(const Value& object, std::string_view name);
bool is_function(std::string_view name);

// The entries that dict() and namespace() start with.
Entries collect_entries(const Arguments& arguments);
Value format_with_percent(std::string_view format, const Items& values);
Value format_with_braces(std::string_view format, const Arguments& arguments);

}  // namespace hone::text::jinja
