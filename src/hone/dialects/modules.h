#pragma once

#include <functional>

#include "hone/dialects/section.h"

// From patterns of a source's names for modules to hone's names.
namespace hone::dialects {

struct ModuleName {
  std::string foreign;  // A # stands for a layer's number.
  std::string native;   // What follows the layer's number, if it has one.
};

using NameTest = std::function<bool(const std::string& name)>;

// Whether any of the key's regular expressions matches the whole of a name, or some of it.
NameTest regex_test(const Section& section, std::string_view key, bool whole);
NameTest glob_test(const Names& patterns);

// Their native names. That of a module which only some layers have is listed for each of them.
Names select_modules(const std::vector<ModuleName>& modules, int64_t layers, const NameTest& test);

}  // namespace hone::dialects
