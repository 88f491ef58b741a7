#pragma once

#include "hone/data/example.h"
#include "hone/data/settings.h"

// Rows with a label: KTO's good and bad answers, and a classifier's texts.
namespace hone::data {

// For `task: reward`: reward.labels, or else the model's `known` ones if the training rows have no
// other, or else the rows', sorted. None if the rows are pairs.
std::vector<std::string> find_classes(const config::Config& config,
                                      const std::vector<std::string>& known);

// A bad row is an InputError, without a location.
Example encode_labelled(const Json& row, const Settings& settings);

}  // namespace hone::data
