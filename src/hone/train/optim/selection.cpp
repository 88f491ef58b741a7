#include "hone/train/optim/selection.h"

#include <algorithm>
#include <ranges>

#include "hone/base/error.h"
#include "hone/base/strings.h"

namespace hone::train {
namespace {

bool matches_any(const std::string& pattern, const std::vector<model::Parameter>& parameters) {
  return std::ranges::any_of(parameters, [&](const model::Parameter& parameter) {
    return model::matches(pattern, parameter.name);
  });
}

}  // namespace

std::vector<model::Parameter> Selection::take(const std::vector<std::string>& patterns,
                                              const std::string& key) {
  for (const std::string& pattern : patterns) {
    if (!matches_any(pattern, rest_)) refuse(pattern, key);
  }
  std::vector<model::Parameter> taken;
  std::vector<model::Parameter> left;
  for (const model::Parameter& parameter : rest_) {
    const bool wanted = std::ranges::any_of(patterns, [&](const std::string& pattern) {
      return model::matches(pattern, parameter.name);
    });
    (wanted ? taken : left).push_back(parameter);
  }
  rest_ = std::move(left);
  return taken;
}

void Selection::refuse(const std::string& pattern, const std::string& key) const {
  if (matches_any(pattern, all_)) {
    throw InputError("{}: earlier entries take all that `{}` matches; put this entry before them",
                     key, pattern);
  }
  std::vector<std::string> parts;
  for (const model::Parameter& parameter : all_) {
    for (const auto part : std::views::split(parameter.name, '.')) {
      parts.emplace_back(part.begin(), part.end());
    }
  }
  std::string remedy = "remove it";
  if (const auto near = nearest(pattern, parts)) {
    remedy = fmt::format("did you mean `{}`?", *near);
  } else if (!all_.empty()) {
    remedy = fmt::format("use a part of a name such as `{}`", all_[all_.size() / 2].name);
  }
  throw InputError("{}: `{}` matches no {}; {}", key, pattern, noun_, remedy);
}

}  // namespace hone::train
