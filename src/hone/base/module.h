#pragma once

#include <string>

namespace hone {

// A function of the module hone-NAME.so. What has large dependencies is such a module, so that only
// a command that needs it loads them. An Error if it cannot be loaded.
void* symbol_in_module(const std::string& name, const std::string& symbol);

template <class Function>
Function* function_in_module(const std::string& name, const std::string& function) {
  return reinterpret_cast<Function*>(symbol_in_module(name, function));
}

}  // namespace hone
