#pragma once

#include <string_view>

#include "hone/text/jinja/value.h"

namespace hone::text::jinja {

// + - * / // % ** and ~.
Value calculate(std::string_view operation, const Value& left, const Value& right);
// == != < <= > >= in, and "not in".
bool compare(std::string_view operation, const Value& left, const Value& right);
bool less(const Value& left, const Value& right);

// `object.name` prefers a method to a key, and `object[key]` a key to a method.
Value get_attribute(const Value& object, std::string_view name);
Value get_item(const Value& object, const Value& key);
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace hone::text::jinja
