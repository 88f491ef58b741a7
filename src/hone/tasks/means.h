#pragma once

#include "hone/config/values.h"
#include "hone/train/metrics.h"

namespace hone::tasks {

// Means by name, in the order in which they were first counted.
class Means {
 public:
  void count(const std::string& name, double sum, double count = 1) {
    auto entry = std::ranges::find(means_, name, &decltype(means_)::value_type::first);
    if (entry == means_.end()) entry = means_.insert(entry, {name, {}});
    entry->second.sum += sum;
    entry->second.count += count;
  }

  void add(const Means& other) {
    for (const auto& [name, mean] : other.means_) count(name, mean.sum, mean.count);
  }

  // The mean of nothing is logged as null.
  train::Metrics metrics() const {
    train::Metrics figures;
    for (const auto& [name, mean] : means_) figures.set(name, mean.sum / mean.count);
    return figures;
  }

 private:
  struct Mean {
    double sum = 0;
    double count = 0;
  };

  config::Named<Mean> means_;
};

}  // namespace hone::tasks
