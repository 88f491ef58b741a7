#pragma once

#include <string>
#include <vector>

#include "hone/model/parameter.h"

namespace hone::train {

// Deals parameters out to a config's entries: each goes to the first entry that matches it.
class Selection {
 public:
  // `noun` says in messages what the candidates are.
  Selection(const std::vector<model::Parameter>& candidates, std::string noun)
      : all_(candidates), rest_(candidates), noun_(std::move(noun)) {}

  // A pattern that matches nothing that is left is an InputError about `key`.
  std::vector<model::Parameter> take(const std::vector<std::string>& patterns,
                                     const std::string& key);

  const std::vector<model::Parameter>& rest() const { return rest_; }

 private:
  [[noreturn]] void refuse(const std::string& pattern, const std::string& key) const;

  std::vector<model::Parameter> all_;
  std::vector<model::Parameter> rest_;
  std::string noun_;
};

}  // namespace hone::train
