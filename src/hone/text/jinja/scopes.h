#pragma once

#include <cstddef>
#include <string_view>
#include <utility>
#include <vector>

#include "hone/text/jinja/value.h"

namespace hone::text::jinja {

// The variables of a render: one stack, cut into scopes.
class Scopes {
 public:
  // A scope that lasts as long as this object. It sees the variables of `parent`, a serial number.
  class Inner {
   public:
    Inner(Scopes& scopes, size_t parent);
    explicit Inner(Scopes& scopes) : Inner(scopes, scopes.current()) {}
    Inner(const Inner&) = delete;
    Inner& operator=(const Inner&) = delete;
    ~Inner();

   private:
    Scopes& scopes_;
  };

  size_t current() const { return scopes_.back().serial; }
  const Value* find(std::string_view name) const;
  void set(std::string_view name, Value value);

 private:
  struct Scope {
    size_t serial;
    size_t first_variable;
    size_t parent;  // An index of `scopes_`.
  };

  std::vector<std::pair<std::string_view, Value>> variables_;
  std::vector<Scope> scopes_{{0, 0, 0}};
  size_t last_serial_ = 0;
};

}  // namespace hone::text::jinja
