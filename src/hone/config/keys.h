#pragma once

#include <span>

#include "hone/config/fields.h"
#include "hone/config/node.h"

// What can be told of the keys from their declarations alone.
namespace hone::config {

struct Key {
  std::string path;  // The keys of a list's items are "list[].key".
  Field field;
  std::shared_ptr<void> owner;  // Keeps alive the default that field.slot points at.
};

// Every key of a struct and of the structs below it, parents first. A key inherits free_on_resume.
std::vector<Key> all_keys(const Type& structure);

// The kind of the type without its optional or Auto.
Kind inner_kind(const Type& type);

// The key that a lone value stands for, if the struct has one.
const Field* shorthand_for(const Fields& fields, bool is_list);

// "a whole number, at least 1, or `auto`"
std::string describe_type(const Type& type, const Rules& rules);

// The real keys that `word` most likely means when it is written inside `prefix`.
Names keys_meant(std::string_view word, std::string_view prefix, const Fields& siblings,
                 std::span<const Key> everywhere);

// "`a`, `b` or `c`"
std::string either(const Names& words);

}  // namespace hone::config
