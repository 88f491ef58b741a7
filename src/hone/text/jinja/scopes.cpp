#include "hone/text/jinja/scopes.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/text/jinja/limits.h"

namespace hone::text::jinja {

Scopes::Inner::Inner(Scopes& scopes, size_t parent) : scopes_(scopes) {
  std::vector<Scope>& open = scopes.scopes_;
  const auto found = std::ranges::lower_bound(open, parent, {}, &Scope::serial);
  if (found == open.end() || found->serial != parent) {
    throw InputError("calling a macro after the block that defined it is not supported");
  }
  const auto index = static_cast<size_t>(found - open.begin());
  open.push_back({++scopes.last_serial_, scopes.variables_.size(), index});
}

Scopes::Inner::~Inner() {
  while (scopes_.variables_.size() > scopes_.scopes_.back().first_variable) {
    scopes_.variables_.pop_back();
  }
  scopes_.scopes_.pop_back();
}

const Value* Scopes::find(std::string_view name) const {
  for (size_t index = scopes_.size() - 1;; index = scopes_[index].parent) {
    const size_t begin = scopes_[index].first_variable;
    const size_t end =
        index + 1 < scopes_.size() ? scopes_[index + 1].first_variable : variables_.size();
    spend((1 + end - begin) * (1 + name.size()));
    for (size_t i = begin; i < end; ++i) {
      if (variables_[i].first == name) return &variables_[i].second;
    }
    if (index == 0) return nullptr;
  }
}

void Scopes::set(std::string_view name, Value value) {
  const size_t begin = scopes_.back().first_variable;
  spend(sizeof(Value) + (variables_.size() - begin) * (1 + name.size()));
  for (size_t i = begin; i < variables_.size(); ++i) {
    if (variables_[i].first == name) {
      variables_[i].second = std::move(value);
      return;
    }
  }
  variables_.emplace_back(name, std::move(value));
}

}  // namespace hone::text::jinja
