#include "hone/base/module.h"

#include <dlfcn.h>

#include "hone/base/error.h"

namespace hone {

void* symbol_in_module(const std::string& name, const std::string& symbol) {
  void* module = dlopen(fmt::format("hone-{}.so", name).c_str(), RTLD_LAZY);
  void* address = module != nullptr ? dlsym(module, symbol.c_str()) : nullptr;
  if (address == nullptr) {
    throw Error("this build of hone lacks its module `{}` ({}); build it with `make build`", name,
                dlerror());
  }
  return address;
}

}  // namespace hone
